//! Keeps finding out whether each policy's provider and gate can be used, and what Cluster API says of its nodes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use nodekeep_api::{DisruptionPolicySpec, Machine, Mode, Provider as Settings, ProviderType};
use nodekeep_fleet::Text;
use nodekeep_policy::disruption::{
    ProviderStatus, ProviderStatuses, cluster_api::NodeReport, machine_of, takes_orders,
};
use tokio::time::{Instant, sleep, timeout};

use super::{Providers, Unusable, job::Jobs, management::Watch};
use crate::controller::Controller;

const PERIOD: Duration = Duration::from_secs(5);
/// For the first list of Cluster API's objects.
const PATIENCE: Duration = Duration::from_secs(10);
/// A node can write any namespace into its own annotations.
const MAX_NAMESPACES: usize = 10;

struct Subject {
    name: String,
    spec: DisruptionPolicySpec,
    machines: Vec<Machine>,
    before: Option<Arc<ProviderStatus>>,
    /// Asking for rights is a POST, so at rest it is done only once.
    checks_rights: bool,
}

impl Controller {
    pub(crate) async fn keep_inspecting(&self) {
        loop {
            let _ = timeout(PERIOD, self.inspection_due.notified()).await;
            self.inspect().await;
        }
    }

    pub(crate) async fn inspect(&self) {
        let subjects = self.subjects();
        let inspected = join_all(subjects.iter().map(|subject| self.providers.inspect(subject))).await;
        let (standings, watches): (Vec<_>, Vec<_>) = inspected.into_iter().unzip();
        self.providers
            .managements
            .lock()
            .retain(|_, management| management.prune() || Arc::strong_count(management) > 1);
        drop(watches);
        let standings: ProviderStatuses = subjects.into_iter().map(|subject| subject.name).zip(standings).collect();
        let state = &mut *self.state.lock();
        if state.world.standings.as_ref() != Some(&standings) {
            state.world.standings = Some(standings);
            self.rules_changed(state, true);
        }
    }

    fn subjects(&self) -> Vec<Subject> {
        let state = self.state.lock();
        let subject = |name: &str, spec: &DisruptionPolicySpec| {
            let uses_machines = spec.provider.as_ref().is_some_and(|it| it.kind == ProviderType::ClusterApi);
            let nodes = state.world.fleet.hosts().take_while(|_| uses_machines).map(|host| host.node);
            let before = state.world.standings.as_ref().and_then(|all| all.get(name));
            let before = before.filter(|before| before.subject == (spec.provider.clone(), spec.pace.gate.clone()));
            let is_busy = state.outlook.as_ref().and_then(|it| it.pools.get(name)).is_some_and(|it| it.status.due > 0);
            Subject {
                name: name.into(),
                spec: spec.clone(),
                machines: nodes.filter(|node| state.pools.selects(name, node)).map(|node| machine_of(node)).collect(),
                checks_rights: spec.mode == Mode::Enforce && (is_busy || before.is_none_or(|it| it.fault.is_some())),
                before: before.cloned(),
            }
        };
        let specs = state.world.policies.iter().filter_map(|it| Some((&*it.header.key.name, it.spec.as_ref().ok()?)));
        let needing =
            specs.filter(|(_, spec)| spec.pace.gate.is_some() || spec.provider.as_ref().is_some_and(takes_orders));
        needing.map(|(name, spec)| subject(name, spec)).collect()
    }
}

impl Providers {
    /// Also gives the watches that it read, which stop once nobody holds them.
    async fn inspect(&self, subject: &Subject) -> (Arc<ProviderStatus>, Vec<Arc<Watch>>) {
        let (provider, gate, mut watches) = (&subject.spec.provider, &subject.spec.pace.gate, Vec::new());
        let mut standing = ProviderStatus { subject: (provider.clone(), gate.clone()), ..ProviderStatus::default() };
        let inspecting = async {
            if let Some(settings) = provider.as_ref().filter(|it| it.kind == ProviderType::ClusterApi) {
                self.inspect_machines(settings, subject, &mut watches, &mut standing.machines).await?;
            }
            let of_provider = provider.as_ref().and_then(Settings::jobs).map(|job| &job.cron_job_name);
            for cron_job in of_provider.into_iter().chain(gate.as_ref().map(|gate| &gate.cron_job_name)) {
                let jobs = Jobs::new(self, cron_job, &subject.name);
                jobs.template().await?;
                if subject.checks_rights {
                    jobs.check_rights().await?;
                }
            }
            Ok(())
        };
        standing.fault = match (inspecting.await, &subject.before) {
            (Ok(()), _) => None,
            (Err(Unusable::Fault(fault)), _) => Some(fault),
            // Each start asks again, live.
            (Err(Unusable::Error(_)), Some(before)) => return (Arc::clone(before), watches),
            (Err(Unusable::Error(error)), None) => Some(format!("the provider cannot be checked: {error}")),
        };
        (Arc::new(standing), watches)
    }

    async fn inspect_machines(
        &self,
        settings: &Settings,
        subject: &Subject,
        watches: &mut Vec<Arc<Watch>>,
        reports: &mut Option<BTreeMap<Text, NodeReport>>,
    ) -> Result<(), Unusable> {
        let (management, mut by_namespace) = (self.management(settings).await?, BTreeMap::<_, Vec<_>>::new());
        subject.machines.iter().for_each(|it| by_namespace.entry(&*it.machine_namespace).or_default().push(it));
        let mut found: BTreeMap<_, _> =
            report(&Default::default(), by_namespace.remove("").unwrap_or_default()).collect();
        let mut by_size: Vec<_> = by_namespace.into_iter().collect();
        by_size.sort_by_key(|(_, machines)| std::cmp::Reverse(machines.len()));
        let (deadline, mut faults) = (Instant::now() + PATIENCE, Vec::new());
        watches.extend(by_size.iter().take(MAX_NAMESPACES).map(|(namespace, _)| management.watch(namespace)));
        for ((namespace, machines), watch) in by_size.into_iter().zip(&*watches) {
            while watch.is_starting() && Instant::now() < deadline {
                sleep(Duration::from_millis(50)).await;
            }
            match watch.fault() {
                // One node with a wrong annotation must not stop the others.
                Some(fault) => faults.push(fault),
                None => {
                    found.extend(report(&watch.estate.lock(), machines));
                    if subject.checks_rights {
                        management.check_rights(namespace).await?;
                    }
                }
            }
        }
        if let Some(fault) = faults.first().filter(|_| faults.len() == watches.len()) {
            return Err(Unusable::Fault(fault.clone()));
        }
        NodeReport::share_rollouts(found.values_mut());
        *reports = Some(found);
        Ok(())
    }
}

fn report(
    estate: &nodekeep_policy::disruption::cluster_api::CapiObjects,
    machines: Vec<&Machine>,
) -> impl Iterator<Item = (Text, NodeReport)> {
    machines.into_iter().map(|machine| (Text::from(&machine.node), estate.report(machine)))
}
