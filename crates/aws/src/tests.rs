//! The provider against the stand-in, which is called in memory. The clock is Tokio's, and is paused.

mod credentials;
mod reads;
mod writes;

use std::{fmt, sync::Arc};

use bytes::Bytes;
use http::{Request, Response};
use jiff::{SignedDuration, Timestamp};
use nodekeep_api::{AwsProvider, Machine};
use nodekeep_policy::disruption::{NodeReport, Operation, ProviderRequest};
use nodekeep_testkit::aws::{Group, Instance, Mishap, REGION, StandIn};
use parking_lot::MutexGuard;
use reqsign_core::{Context, HttpSend, StaticEnv};

use super::*;

const MINUTE: Duration = Duration::from_secs(60);
const KEYS: [(&str, &str); 3] =
    [("AWS_REGION", REGION), ("AWS_ACCESS_KEY_ID", "key"), ("AWS_SECRET_ACCESS_KEY", "secret")];

#[derive(Clone, Default)]
struct InMemory(Arc<Mutex<StandIn>>);

impl fmt::Debug for InMemory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the stand-in")
    }
}

impl HttpSend for InMemory {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        let reply = self.0.lock().answer(std::str::from_utf8(request.body()).unwrap());
        let (status, body) = reply.ok_or_else(|| reqsign_core::Error::unexpected("the connection was reset"))?;
        Ok(Response::builder().status(status).body(body.into()).unwrap())
    }
}

fn context(variables: &[(&str, &str)], http: impl HttpSend) -> Context {
    let envs = variables.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect();
    transport::context().with_env(StaticEnv { home_dir: None, envs }).with_http_send(http)
}

fn provider(context: Context) -> Aws {
    let aws = Aws::new(Flags { aws_poll_period: MINUTE, aws_read_lag: MINUTE }, Leadership::uncontested());
    Aws { client: Client::new(context).into(), ..aws }
}

/// The group `workers`, and a provider that may act in it.
struct Scene {
    aws: Aws,
    cloud: InMemory,
    settings: AwsProvider,
}

impl Scene {
    fn new(size: usize) -> Self {
        let cloud = InMemory::default();
        cloud.0.lock().add_group("workers", size);
        let settings = AwsProvider { auto_scaling_groups: vec!["work*".into()], surge: false };
        Self { aws: provider(context(&KEYS, cloud.clone())), cloud, settings }
    }

    fn cloud(&self) -> MutexGuard<'_, StandIn> {
        self.cloud.0.lock()
    }

    fn change(&self, change: impl FnOnce(&mut Group, &mut Instance)) {
        let account = &mut self.cloud().account;
        change(account.groups.get_mut("workers").unwrap(), &mut account.instances[0]);
    }

    fn strike(&self, action: &'static str, mishap: Mishap) {
        self.cloud().mishaps.push_back((action, mishap));
    }

    fn machines(&self) -> Vec<Machine> {
        let machine = |it: &Instance| Machine {
            node: it.id.clone(),
            node_uid: it.id.clone(),
            provider_id: it.provider_id(),
            ..Machine::default()
        };
        self.cloud().account.instances.iter().map(machine).collect()
    }

    async fn inspect(&self) -> Result<Vec<NodeReport>, Error> {
        Ok(self.aws.inspect(&self.settings, &self.machines()).await?.into_values().collect())
    }

    /// The report on the first instance.
    async fn report(&self) -> NodeReport {
        self.inspect().await.unwrap().remove(0)
    }

    /// A request about the first instance, in a disruption that began in this process's term.
    fn request(&self, operation: Operation) -> ProviderRequest {
        let started_at = Timestamp::now() + SignedDuration::from_mins(1);
        ProviderRequest {
            operation,
            machine: self.machines().remove(0),
            started_at,
            waiting_since: started_at,
            surge_provider_id: None,
            call: Default::default(),
            kubelet: None,
            may_begin: true,
        }
    }
}
