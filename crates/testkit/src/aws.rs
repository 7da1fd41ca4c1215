//! A stand-in for Auto Scaling and EC2, for what moto lacks: launches, limits, lag, throttling and lost replies.
//!
//! Where AWS's behaviour is not documented, it does the worst: a repeated termination lowers the size again.

mod replies;

use std::collections::{BTreeMap, VecDeque};

/// The region of every instance.
pub const REGION: &str = "eu-west-1";

/// An instance.
#[derive(Clone)]
pub struct Instance {
    /// The ID, such as `i-00000001`.
    pub id: String,
    /// The name of the instance's group.
    pub group: String,
    /// The state in Auto Scaling. A `Terminated` instance is listed only by EC2.
    pub state: &'static str,
    /// The version of the launch template `lt-1` that it was launched from, if any.
    pub version: Option<u32>,
    /// Whether it is protected from scale-in.
    pub is_protected: bool,
    /// More elements of its record in Auto Scaling.
    pub more_xml: &'static str,
}

impl Instance {
    /// The provider ID of the instance's Node.
    pub fn provider_id(&self) -> String {
        format!("aws:///{REGION}a/{}", self.id)
    }
}

/// An Auto Scaling group.
#[derive(Clone)]
pub struct Group {
    /// The minimum size.
    pub min: usize,
    /// The desired capacity.
    pub desired: usize,
    /// The maximum size.
    pub max: usize,
    /// The letters of its zones.
    pub zones: &'static str,
    /// The elements that say what the group launches.
    pub template_xml: String,
    /// More elements of its record.
    pub more_xml: String,
    /// The statuses of its instance refreshes.
    pub refreshes: Vec<&'static str>,
    /// Whether it has a lifecycle hook for terminations.
    pub has_hook: bool,
}

/// The XML that names a version of the launch template `lt-1`.
pub fn template_xml(element: &str, version: &str) -> String {
    format!("<{element}><LaunchTemplateId>lt-1</LaunchTemplateId><Version>{version}</Version></{element}>")
}

/// What an account holds.
#[derive(Clone, Default)]
pub struct Account {
    /// The groups, by name.
    pub groups: BTreeMap<String, Group>,
    /// The instances, in the order of their launch.
    pub instances: Vec<Instance>,
    /// The default and the latest version of `lt-1`.
    pub versions: (u32, u32),
}

/// What happens to a call instead of its usual reply.
#[derive(Clone, Copy)]
pub enum Mishap {
    /// It is refused with this status and code.
    Error(u16, &'static str),
    /// It has its effect, and its reply is lost.
    LostReply,
    /// It is lost before it has any effect.
    LostRequest,
    /// A launch succeeds as a call, and lists an error in place of an instance.
    NoCapacity,
}

/// The stand-in. Its fields are there to be changed by tests.
#[derive(Default)]
pub struct StandIn {
    /// The truth.
    pub account: Account,
    /// If this is set, reads show it in place of the truth.
    pub lagging: Option<Account>,
    /// The next call of each action here meets that mishap.
    pub mishaps: VecDeque<(&'static str, Mishap)>,
    /// The body of each request, and its reply.
    pub traffic: Vec<(String, String)>,
    /// The writes that have had an effect, such as `remove i-00000001`.
    pub effects: Vec<String>,
    launches: BTreeMap<String, String>,
}

type Form = BTreeMap<String, String>;

impl StandIn {
    /// Adds a group of one zone with room for one more instance, which launches the latest version of `lt-1`.
    pub fn add_group(&mut self, name: &str, size: usize) {
        self.account.versions = self.account.versions.max((1, 1));
        let template_xml = template_xml("LaunchTemplate", "$Latest");
        let (more_xml, refreshes) = Default::default();
        let group = Group {
            min: 1,
            desired: size,
            max: size + 1,
            zones: "a",
            template_xml,
            more_xml,
            refreshes,
            has_hook: false,
        };
        self.account.groups.insert(name.into(), group);
        self.settle();
    }

    /// Ends the terminations, and launches what each group lacks.
    pub fn settle(&mut self) {
        self.account.instances.iter_mut().filter(|it| it.state == "Terminating").for_each(|it| it.state = "Terminated");
        for (name, group) in self.account.groups.clone() {
            let size = self.account.instances.iter().filter(|it| it.group == name && it.state != "Terminated").count();
            (size..group.desired).for_each(|_| drop(self.start_instance(&name)));
        }
    }

    fn start_instance(&mut self, group: &str) -> String {
        let (id, version) = (format!("i-{:08x}", self.account.instances.len()), Some(self.account.versions.1));
        let instance = Instance {
            id: id.clone(),
            group: group.into(),
            state: "InService",
            version,
            is_protected: false,
            more_xml: "",
        };
        self.account.instances.push(instance);
        id
    }

    /// Answers a request with a status and XML. Returns `None` if the caller is to get no reply.
    pub fn answer(&mut self, body: &str) -> Option<(u16, String)> {
        let form: Form = url::form_urlencoded::parse(body.as_bytes()).into_owned().collect();
        let action = field(&form, "Action");
        let mishap = self.mishaps.pop_front_if(|(struck, _)| *struck == action).map(|(_, mishap)| mishap);
        let reply = match (mishap, action) {
            (Some(Mishap::LostRequest), _) => return None,
            (Some(Mishap::Error(status, code)), _) => replies::error(&form, status, code),
            (Some(Mishap::NoCapacity), _) => replies::launch(None),
            (_, "TerminateInstanceInAutoScalingGroup") => self.terminate(&form),
            (_, "LaunchInstances") => self.launch(&form),
            _ => replies::read(self.lagging.as_ref().unwrap_or(&self.account), &form),
        };
        self.traffic.push((body.into(), reply.1.clone()));
        Some(reply).filter(|_| !matches!(mishap, Some(Mishap::LostReply)))
    }

    fn terminate(&mut self, form: &Form) -> (u16, String) {
        let (id, shrinks) = (field(form, "InstanceId"), field(form, "ShouldDecrementDesiredCapacity") == "true");
        let Account { groups, instances, .. } = &mut self.account;
        let instance = instances.iter_mut().find(|it| it.id == id && it.state != "Terminated");
        let found = instance.and_then(|instance| Some((groups.get_mut(&instance.group)?, instance)));
        let Some((group, instance)) = found.filter(|(group, _)| !shrinks || group.desired > group.min) else {
            return replies::error(form, 400, "ValidationError");
        };
        instance.state = "Terminating";
        group.desired -= usize::from(shrinks);
        self.effects.push(format!("{} {id}", if shrinks { "remove" } else { "replace" }));
        replies::termination()
    }

    fn launch(&mut self, form: &Form) -> (u16, String) {
        let (name, token) = (field(form, "AutoScalingGroupName"), field(form, "ClientToken"));
        if !self.launches.contains_key(token) {
            let Some(group) = self.account.groups.get_mut(name).filter(|group| group.desired < group.max) else {
                return replies::error(form, 400, "ValidationError");
            };
            group.desired += 1;
            let id = self.start_instance(name);
            self.effects.push(format!("add {id}"));
            self.launches.insert(token.into(), id);
        }
        replies::launch(self.launches.get(token))
    }
}

fn field<'f>(form: &'f Form, name: &str) -> &'f str {
    form.get(name).map_or("", String::as_str)
}
