//! Each write happens at most once.

use nodekeep_policy::disruption::OperationStatus::{self, *};
use tokio::time::advance;

use super::*;

const TERMINATE: &str = "TerminateInstanceInAutoScalingGroup";
const LAUNCH: &str = "LaunchInstances";
/// The first pause after a failed call is over by then.
const PAUSE: Duration = Duration::from_secs(5);

impl Scene {
    async fn send(&self, request: &ProviderRequest) -> OperationStatus {
        advance(PAUSE).await;
        match request.operation {
            Operation::Add => self.aws.launch(&self.settings, request).await.status,
            _ => self.aws.terminate(&self.settings, request).await.status,
        }
    }

    fn effects(&self) -> String {
        self.cloud().effects.join(", ")
    }

    fn lag(&self) {
        let cloud = &mut *self.cloud();
        cloud.lagging = Some(cloud.account.clone());
    }

    /// A request of a disruption that began before this process's term.
    fn inherited(&self, operation: Operation) -> ProviderRequest {
        let started_at = Timestamp::now() - SignedDuration::from_mins(1);
        ProviderRequest { started_at, waiting_since: started_at, ..self.request(operation) }
    }
}

#[tokio::test(start_paused = true)]
async fn a_termination_is_done_only_once_the_instance_has_stopped() {
    for (operation, effect) in [(Operation::Replace, "replace i-00000000"), (Operation::Remove, "remove i-00000000")] {
        let scene = Scene::new(3);
        let request = scene.request(operation);
        assert!(matches!(scene.send(&ProviderRequest { may_begin: false, ..request.clone() }).await, Idle(_)));
        scene.lag();
        for _ in 0..30 {
            assert!(matches!(scene.send(&request).await, Running(_)));
        }
        scene.cloud().lagging = None;
        scene.cloud().settle();
        scene.strike("DescribeInstances", Mishap::Error(500, "InternalError"));
        assert!(matches!(scene.send(&request).await, Unknown(_)));
        assert!(matches!(scene.send(&request).await, Done(_)));
        assert_eq!(scene.effects(), effect);
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_lost_call_or_a_crash_a_termination_waits_out_the_lag() {
    for (mishap, crashes) in [
        (Mishap::LostReply, false),
        (Mishap::LostReply, true),
        (Mishap::LostRequest, false),
        (Mishap::LostRequest, true),
    ] {
        let scene = Scene::new(4);
        let request = scene.inherited(Operation::Remove);
        advance(MINUTE).await;
        scene.lag();
        scene.strike(TERMINATE, mishap);
        assert!(matches!(scene.send(&request).await, Unknown(_)));
        if crashes {
            scene.aws.begin_term();
        }
        for _ in 0..11 {
            assert!(matches!(scene.send(&request).await, Unknown(_)));
        }
        scene.cloud().lagging = None;
        assert!(matches!(scene.send(&request).await, Running(_)));
        assert_eq!(scene.effects(), "remove i-00000000");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_termination_is_tried_again_aborted_or_halts_the_policy() {
    type Expected = fn(&OperationStatus) -> bool;
    let cases: [(_, _, Expected); 4] = [
        (400, "Throttling", |status| matches!(status, Idle(_))),
        (500, "ResourceContention", |status| matches!(status, Idle(_))),
        (400, "ValidationError", |status| matches!(status, Refused(_))),
        (
            403,
            "AccessDenied",
            |status| matches!(status, Denied(why) if why.contains(&format!("autoscaling:{TERMINATE}"))),
        ),
    ];
    for (status, code, is_expected) in cases {
        let scene = Scene::new(2);
        let request = scene.request(Operation::Remove);
        scene.strike(TERMINATE, Mishap::Error(status, code));
        let reply = scene.send(&request).await;
        assert!(is_expected(&reply), "{code} gave {reply:?}");
        assert!(matches!(scene.send(&request).await, Running(_)));
    }
}

#[tokio::test(start_paused = true)]
async fn the_group_is_read_again_just_before_a_write() {
    let scene = Scene::new(2);
    scene.inspect().await.unwrap();
    scene.change(|group, _| group.min = 2);
    assert!(matches!(scene.send(&scene.request(Operation::Remove)).await, Refused(why) if why.contains("minimum")));
    scene.change(|group, _| group.max = 2);
    assert!(matches!(scene.send(&scene.request(Operation::Add)).await, Idle(why) if why.contains("maximum")));
    scene.change(|group, _| group.refreshes = vec!["InProgress"]);
    for operation in [Operation::Replace, Operation::Add] {
        assert!(matches!(scene.send(&scene.request(operation)).await, Refused(why) if why.contains("refresh")));
    }
    assert_eq!(scene.effects(), "");
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_without_the_lease() {
    let scene = Scene::new(2);
    let scene = Scene { aws: Aws { leadership: Leadership::none(), ..scene.aws }, ..scene };
    for operation in [Operation::Replace, Operation::Add] {
        assert!(matches!(scene.send(&scene.request(operation)).await, Idle(why) if why.contains("leader")));
    }
    assert_eq!(scene.effects(), "");
}

#[tokio::test(start_paused = true)]
async fn a_launch_names_one_instance_through_lost_replies_and_crashes() {
    let scene = Scene::new(2);
    let request = scene.inherited(Operation::Add);
    scene.strike(LAUNCH, Mishap::LostReply);
    assert!(matches!(scene.send(&request).await, Unknown(_)));
    scene.aws.begin_term();
    assert!(matches!(scene.send(&ProviderRequest { may_begin: false, ..request.clone() }).await, Unknown(_)));
    let late = ProviderRequest { waiting_since: Timestamp::now() - SignedDuration::from_hours(2), ..request.clone() };
    assert!(matches!(scene.send(&late).await, Failed(why) if why.contains("token")));

    let reply = scene.aws.launch(&scene.settings, &request).await;
    assert_eq!(reply.added_provider_id.as_deref(), Some("aws:///eu-west-1a/i-00000002"));
    assert_eq!(scene.aws.launch(&scene.settings, &ProviderRequest { may_begin: false, ..request }).await, reply);
    assert_eq!(scene.effects(), "add i-00000002");
}

#[tokio::test(start_paused = true)]
async fn a_launch_without_capacity_halts_and_is_not_sent_again() {
    let scene = Scene::new(2);
    let request = scene.request(Operation::Add);
    scene.strike(LAUNCH, Mishap::NoCapacity);
    for _ in 0..2 {
        assert!(matches!(scene.send(&request).await, Denied(why) if why.contains("InsufficientInstanceCapacity")));
    }
    assert_eq!(scene.effects(), "");
}

#[tokio::test(start_paused = true)]
async fn the_old_instance_is_replaced_if_the_surge_has_been_undone_by_others() {
    for (is_undone, expected) in [(false, "remove i-00000000"), (true, "replace i-00000000")] {
        let scene = Scene::new(3);
        scene.change(|group, _| group.zones = "ab");
        let added = scene.aws.launch(&scene.settings, &scene.request(Operation::Add)).await.added_provider_id;
        if is_undone {
            scene.cloud().account.instances[3].state = "Terminating";
        }
        scene.send(&ProviderRequest { surge_provider_id: added, ..scene.request(Operation::Remove) }).await;
        assert_eq!(scene.effects(), format!("add i-00000003, {expected}"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_whose_old_size_has_been_written_is_not_lowered_again() {
    let scene = Scene::new(3);
    let added = scene.aws.launch(&scene.settings, &scene.request(Operation::Add)).await.added_provider_id;
    scene.change(|group, _| group.desired = 3);
    scene.send(&ProviderRequest { surge_provider_id: added, ..scene.request(Operation::Remove) }).await;
    assert_eq!(scene.effects(), "add i-00000003, replace i-00000000");
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_is_not_listed_counts_as_terminated_only_after_an_hour() {
    let scene = Scene::new(2);
    let request = scene.request(Operation::Replace);
    scene.send(&request).await;
    scene.cloud().lagging = Some(Default::default());
    assert!(matches!(scene.send(&request).await, Running(_)));
    let later = ProviderRequest { waiting_since: Timestamp::now() - SignedDuration::from_hours(2), ..request };
    assert!(matches!(scene.send(&later).await, Done(_)));
}

#[tokio::test(start_paused = true)]
async fn a_denied_write_holds_up_no_read() {
    let scene = Scene::new(2);
    scene.strike(TERMINATE, Mishap::Error(403, "AccessDenied"));
    scene.send(&scene.request(Operation::Replace)).await;
    assert_eq!(scene.inspect().await.unwrap().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_launch_after_a_crash_still_honours_the_refusals() {
    let scene = Scene::new(2);
    scene.change(|group, _| group.refreshes = vec!["InProgress"]);
    assert!(matches!(scene.send(&scene.inherited(Operation::Add)).await, Unknown(why) if why.contains("refresh")));
    assert_eq!(scene.effects(), "");
}
