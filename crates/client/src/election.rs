//! Leader election on a Lease. Every write is a compare-and-swap, and no decision depends on a wall clock.

use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use nodekeep_fleet::Key;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Cluster, Error, Kind, Leadership,
    cluster::{Call, Verb},
    leadership::Term,
};

/// Another replica takes the Lease after it has seen no change to the Lease for this long.
const LEASE_SECONDS: u16 = 15;
/// The leader may act for this long after it sends a renewal. The rest of the Lease's duration allows for calls in
/// flight and for clock drift.
const TERM: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);
/// The deadline of one attempt to take or renew the Lease. It leaves time for a second attempt within a term.
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(4);

/// This process's part in the leader election.
pub struct Election {
    cluster: Cluster,
    key: Key,
    identity: String,
    leadership: Leadership,
    observed: Option<ObservedLease>,
}

/// The Lease as this process last read or wrote it.
struct ObservedLease {
    lease: Lease,
    /// When this process first saw the Lease's current spec.
    unchanged_since: Instant,
}

impl ObservedLease {
    fn new(lease: Lease) -> Self {
        Self { lease, unchanged_since: Instant::now() }
    }

    /// Whether the Lease has no holder, or its holder has not renewed it for its whole duration.
    fn is_free(&self) -> bool {
        if holder(&self.lease).is_none() {
            return true;
        }
        let seconds = self.lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
        self.unchanged_since.elapsed() >= Duration::from_secs(seconds.unwrap_or(LEASE_SECONDS.into()))
    }
}

impl Election {
    /// Prepares to compete for the Lease at `key`. Nothing is sent until [`Self::campaign`] runs.
    pub fn new(cluster: Cluster, key: Key) -> Self {
        // The random suffix distinguishes a restarted container from its predecessor, whose writes may still be in
        // flight.
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| key.name.to_string());
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        Self { cluster, key, identity, leadership: Leadership::new(Term::None), observed: None }
    }

    /// Returns the same election, with its calls sent through `cluster`.
    pub fn through(self, cluster: Cluster) -> Self {
        Self { cluster, ..self }
    }

    /// Returns a handle that says at any time whether this process is the leader.
    pub fn leadership(&self) -> Leadership {
        self.leadership.clone()
    }

    /// Takes the Lease when it is free, and keeps renewing it. This function never returns.
    pub async fn campaign(&mut self) {
        let mut last_error = None;
        loop {
            let started = Instant::now();
            let outcome =
                timeout(ATTEMPT_DEADLINE, self.attempt()).await.unwrap_or(Err(Error::timed_out(ATTEMPT_DEADLINE)));
            match &outcome {
                Ok(true) => self.leadership.set(Term::Until(started + TERM)),
                Ok(false) => self.leadership.set(Term::None),
                Err(_) => {}
            }
            let error = outcome.err().map(|error| error.to_string());
            if error != last_error
                && let Some(error) = &error
            {
                tracing::warn!(lease = %self.key, %error, "cannot take or renew the Lease");
            }
            last_error = error;
            sleep(RETRY.mul_f64(1.0 - fastrand::f64() / 10.0).saturating_sub(started.elapsed())).await;
        }
    }

    /// Stops leading and releases the Lease, so that a standby replica need not wait for the Lease to expire.
    pub async fn resign(mut self) {
        self.leadership.set(Term::None);
        let release = async {
            self.refresh().await?;
            match self.own_lease() {
                Some(mut lease) => {
                    lease.spec.get_or_insert_default().holder_identity = None;
                    self.write(&lease).await.map(drop)
                }
                None => Ok(()),
            }
        };
        if let Err(error) = timeout(ATTEMPT_DEADLINE, release).await.unwrap_or(Err(Error::timed_out(ATTEMPT_DEADLINE)))
        {
            tracing::warn!(%error, "cannot release the Lease");
        }
    }

    /// Tries once to renew or take the Lease, and returns whether this process holds it afterwards.
    async fn attempt(&mut self) -> Result<bool, Error> {
        if let Some(lease) = self.own_lease()
            && self.write(&self.with_own_claim(lease)).await?
        {
            return Ok(true);
        }
        self.refresh().await?;
        if self.is_held_by_another() {
            return Ok(false);
        }
        let lease = match &self.observed {
            Some(observed) => observed.lease.clone(),
            None => Lease {
                metadata: ObjectMeta { name: Some(self.key.name.to_string()), ..ObjectMeta::default() },
                spec: None,
            },
        };
        self.write(&self.with_own_claim(lease)).await
    }

    /// Reads the live Lease into `self.observed`.
    async fn refresh(&mut self) -> Result<(), Error> {
        let live: Option<Lease> = self.cluster.get(&Kind::of::<Lease>(), self.key.borrowed()).await?;
        let Some(live) = live else {
            // Deleting the Lease does not stop its holder. Remember the deleted Lease until it expires or the
            // holder creates it again.
            if !self.is_held_by_another() {
                self.observed = None;
            }
            return Ok(());
        };
        match &mut self.observed {
            Some(observed) if observed.lease.spec == live.spec => observed.lease = live,
            _ => self.observed = Some(ObservedLease::new(live)),
        }
        Ok(())
    }

    /// Returns the observed Lease if this process is its holder.
    fn own_lease(&self) -> Option<Lease> {
        let lease = &self.observed.as_ref()?.lease;
        if holder(lease) == Some(&self.identity) { Some(lease.clone()) } else { None }
    }

    /// Whether another process holds the observed Lease, and the Lease has not expired.
    fn is_held_by_another(&self) -> bool {
        let Some(observed) = &self.observed else { return false };
        holder(&observed.lease) != Some(&self.identity) && !observed.is_free()
    }

    /// Returns `lease` with this process as its holder, renewed now.
    fn with_own_claim(&self, lease: Lease) -> Lease {
        let now = Some(MicroTime(Timestamp::now()));
        let renewing = holder(&lease) == Some(&self.identity);
        let old = lease.spec.unwrap_or_default();
        let spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_SECONDS.into()),
            acquire_time: if renewing { old.acquire_time } else { now.clone() },
            renew_time: now,
            lease_transitions: Some(old.lease_transitions.map_or(0, |count| count.saturating_add((!renewing).into()))),
            ..LeaseSpec::default()
        };
        Lease { metadata: ObjectMeta { managed_fields: None, ..lease.metadata }, spec: Some(spec) }
    }

    /// Creates or updates the Lease. Returns `false` if another process wrote it first.
    async fn write(&mut self, lease: &Lease) -> Result<bool, Error> {
        let kind = Kind::of::<Lease>();
        let call = match lease.metadata.resource_version {
            Some(_) => Call::to_object(Verb::Update, &kind, self.key.borrowed()),
            None => Call::to_collection(Verb::Create, &kind, &self.key.namespace),
        };
        match self.cluster.call(call.with_body(lease)?).await {
            Err(error) if error.is(StatusCode::CONFLICT) => Ok(false),
            reply => {
                let written = serde_json::from_slice(&reply?).map_err(Error::malformed)?;
                self.observed = Some(ObservedLease::new(written));
                Ok(true)
            }
        }
    }
}

fn holder(lease: &Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref().filter(|holder| !holder.is_empty())
}
