//! Leader election on a Lease, by compare-and-swap and without trusting anyone's wall clock.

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

/// Others wait this long for a Lease to change before they take it.
const LEASE_SECONDS: u16 = 15;
/// We act for this long after sending a renewal. The rest of the Lease is for calls in flight and clock drift.
const TERM: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);
/// Leaves time for a second attempt within a term.
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(4);

/// This process's candidacy.
pub struct Election {
    cluster: Cluster,
    key: Key,
    identity: String,
    leadership: Leadership,
    /// The Lease as last observed, and since when it has been so.
    observed: Option<(Lease, Instant)>,
}

impl Election {
    /// Stands for the Lease at `key`.
    pub fn new(cluster: Cluster, key: Key) -> Self {
        // The suffix tells a restarted container from its predecessor, whose writes may still be in flight.
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| key.name.to_string());
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        Self { cluster, key, identity, leadership: Leadership::new(Term::None), observed: None }
    }

    /// The same candidacy, with its calls made through `cluster`.
    pub fn through(self, cluster: Cluster) -> Self {
        Self { cluster, ..self }
    }

    /// The outcome, as it changes.
    pub fn leadership(&self) -> Leadership {
        self.leadership.clone()
    }

    /// Takes the Lease when it is free, and renews it. Never returns.
    pub async fn campaign(&mut self) {
        let mut last_fault = None;
        loop {
            let started = Instant::now();
            let outcome =
                timeout(ATTEMPT_DEADLINE, self.attempt()).await.unwrap_or(Err(Error::timed_out(ATTEMPT_DEADLINE)));
            match &outcome {
                Ok(true) => self.leadership.set(Term::Until(started + TERM)),
                Ok(false) => self.leadership.set(Term::None),
                Err(_) => {}
            }
            let fault = outcome.err().map(|error| error.to_string());
            if let Some(error) = fault.as_ref().filter(|_| fault != last_fault) {
                tracing::warn!(lease = %self.key, %error, "cannot take or renew the Lease");
            }
            last_fault = fault;
            sleep(RETRY.mul_f64(1.0 - fastrand::f64() / 10.0).saturating_sub(started.elapsed())).await;
        }
    }

    /// Stops leading, and frees the Lease so that a standby need not wait for it to lapse.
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

    /// Whether we hold the Lease afterwards.
    async fn attempt(&mut self) -> Result<bool, Error> {
        if let Some(lease) = self.own_lease()
            && self.write(&self.with_own_claim(lease)).await?
        {
            return Ok(true);
        }
        self.refresh().await?;
        let lease = match &self.observed {
            Some((lease, since)) if self.own_lease().is_none() && !is_free(lease, *since) => return Ok(false),
            Some((lease, _)) => lease.clone(),
            None => Lease {
                metadata: ObjectMeta { name: Some(self.key.name.to_string()), ..ObjectMeta::default() },
                spec: None,
            },
        };
        self.write(&self.with_own_claim(lease)).await
    }

    async fn refresh(&mut self) -> Result<(), Error> {
        let live: Option<Lease> = self.cluster.get(&Kind::of::<Lease>(), self.key.borrowed()).await?;
        match live {
            Some(live) if self.observed.as_ref().is_some_and(|(observed, _)| observed.spec == live.spec) => {
                self.observed = self.observed.take().map(|(_, since)| (live, since));
            }
            Some(live) => self.observed = Some((live, Instant::now())),
            // Deleting a Lease does not stop its holder, who makes it again or must be waited out.
            None if self.own_lease().is_none()
                && self.observed.as_ref().is_some_and(|(observed, since)| !is_free(observed, *since)) => {}
            None => self.observed = None,
        }
        Ok(())
    }

    fn own_lease(&self) -> Option<Lease> {
        let (lease, _) = self.observed.as_ref()?;
        (holder(lease) == Some(&self.identity)).then(|| lease.clone())
    }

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

    /// False if someone else wrote first.
    async fn write(&mut self, lease: &Lease) -> Result<bool, Error> {
        let kind = Kind::of::<Lease>();
        let call = match lease.metadata.resource_version {
            Some(_) => Call::to_object(Verb::Update, &kind, self.key.borrowed()),
            None => Call::to_collection(Verb::Create, &kind, &self.key.namespace),
        };
        match self.cluster.call(call.with_body(lease)?).await {
            Err(error) if error.is(StatusCode::CONFLICT) => Ok(false),
            reply => {
                self.observed = Some((serde_json::from_slice(&reply?).map_err(Error::malformed)?, Instant::now()));
                Ok(true)
            }
        }
    }
}

fn holder(lease: &Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref().filter(|holder| !holder.is_empty())
}

fn is_free(lease: &Lease, unchanged_since: Instant) -> bool {
    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
    holder(lease).is_none() || unchanged_since.elapsed() >= Duration::from_secs(seconds.unwrap_or(LEASE_SECONDS.into()))
}
