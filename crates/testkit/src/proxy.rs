//! Sits before the API server, records requests, and breaks them on demand.

mod forward;
mod request;

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{net::TcpListener, sync::broadcast, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

pub use self::request::{Request, Verb};
use crate::{Api, ControlPlane};

/// What to do to a request.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// Answer with this status, without passing it on.
    Refuse(u16),
    /// Never answer.
    Stall,
    /// Pass it on, and close the connection in place of the reply.
    LoseReply,
    /// Ask for a version that the API server has forgotten, so that it sends its own 410 within the watch.
    Expire,
    /// Break the connection after so many bytes of the reply.
    CutAfter(usize),
    /// End the reply in good order after so many bytes, as if that were all.
    EndAfter(usize),
    /// Go silent after so many bytes of the reply.
    StallAfter(usize),
    /// Send these bytes in place of the reply's body.
    Garble(Vec<u8>),
}

#[derive(Clone, Copy, Debug)]
enum Interruption {
    Cut,
    Stall,
}

struct Rule {
    verb: Option<Verb>,
    resource: Option<String>,
    fault: Fault,
    times: usize,
}

#[derive(Default)]
struct State {
    seen: Vec<Request>,
    rules: Vec<Rule>,
    clock_offset: i64,
    writes: Writes,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Writes {
    #[default]
    All,
    OneMore,
    LastUnderWay,
    NoMore,
}

struct Shared {
    upstream: Api,
    state: Mutex<State>,
    interruptions: broadcast::Sender<Interruption>,
}

/// A proxy that speaks plain HTTP on loopback, and passes each client's own credentials on.
pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<()>,
}

impl Proxy {
    /// Starts it on a free port.
    pub async fn start(plane: &ControlPlane) -> Result<Self> {
        let listener = TcpListener::bind(crate::free_address()?).await?;
        let shared = Arc::new(Shared {
            upstream: plane.api.clone(),
            state: Mutex::default(),
            interruptions: broadcast::Sender::new(16),
        });
        let (address, served) = (listener.local_addr()?, Arc::clone(&shared));
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let _ = stream.set_nodelay(true);
                let shared = Arc::clone(&served);
                let service = service_fn(move |request| forward::forward(Arc::clone(&shared), request));
                connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Ok(Self { address, shared, _server: AbortOnDropHandle::new(server) })
    }

    /// Its URL, for a kubeconfig.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Does `fault` to the next request with this verb and resource that no earlier rule takes.
    pub fn once(&self, verb: Verb, resource: &str, fault: Fault) {
        self.shared.state.lock().rules.push(Rule {
            verb: Some(verb),
            resource: Some(resource.into()),
            fault,
            times: 1,
        });
    }

    /// Does `fault` to every request for a resource, until [`Self::heal`].
    pub fn always(&self, resource: &str, fault: Fault) {
        self.shared.state.lock().rules.push(Rule {
            verb: None,
            resource: Some(resource.into()),
            fault,
            times: usize::MAX,
        });
    }

    /// Does `fault` to every request, until [`Self::heal`].
    pub fn always_all(&self, fault: Fault) {
        self.shared.state.lock().rules.push(Rule { verb: None, resource: None, fault, times: usize::MAX });
    }

    /// Drops every rule, and in the same instant sets each of `faults` as [`Self::once`] does.
    pub fn replace_rules(&self, resource: &str, faults: &[(Verb, Fault)]) {
        let rule = |(verb, fault): &(Verb, Fault)| Rule {
            verb: Some(*verb),
            resource: Some(resource.into()),
            fault: fault.clone(),
            times: 1,
        };
        self.shared.state.lock().rules = faults.iter().map(rule).collect();
    }

    /// Drops every rule.
    pub fn heal(&self) {
        let state = &mut *self.shared.state.lock();
        (state.rules, state.writes) = (Vec::new(), Writes::All);
    }

    /// Stalls every write, until [`Self::heal`].
    pub fn stall_writes(&self) {
        self.shared.state.lock().writes = Writes::NoMore;
    }

    /// Loses the reply to the next write, and stalls every later one. Events and reviews do not count.
    pub fn pass_one_write(&self) {
        self.shared.state.lock().writes = Writes::OneMore;
    }

    /// Whether the API server has answered that write.
    pub fn has_passed_its_write(&self) -> bool {
        self.shared.state.lock().writes == Writes::NoMore
    }

    /// Whether every rule has been used up.
    pub fn is_spent(&self) -> bool {
        self.shared.state.lock().rules.is_empty()
    }

    /// Breaks every reply that is under way.
    pub fn cut_watches(&self) {
        let _ = self.shared.interruptions.send(Interruption::Cut);
    }

    /// Silences every reply that is under way, and leaves its connection open.
    pub fn stall_watches(&self) {
        let _ = self.shared.interruptions.send(Interruption::Stall);
    }

    /// Makes the API server's clock seem ahead by so many seconds.
    pub fn shift_clock(&self, seconds: i64) {
        self.shared.state.lock().clock_offset = seconds;
    }

    /// The requests so far.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.state.lock().seen.clone()
    }

    /// The requests so far, which it then forgets.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.shared.state.lock().seen)
    }
}

impl State {
    fn admit(&mut self, request: Request) -> Option<Fault> {
        let applies = |rule: &&mut Rule| {
            rule.resource.as_ref().is_none_or(|it| *it == request.resource)
                && rule.verb.is_none_or(|verb| verb == request.verb)
        };
        let fault = self.rules.iter_mut().find(applies).map(|rule| {
            rule.times -= 1;
            rule.fault.clone()
        });
        self.rules.retain(|rule| rule.times > 0);
        let counts = request.is_write() && request.resource != "events" && !request.resource.ends_with("reviews");
        self.seen.push(request);
        match self.writes {
            Writes::OneMore if counts => {
                self.writes = Writes::LastUnderWay;
                Some(Fault::LoseReply)
            }
            Writes::LastUnderWay | Writes::NoMore if counts => Some(Fault::Stall),
            _ => fault,
        }
    }
}
