//! The provider for AWS Auto Scaling groups.
//!
//! `client` signs and sends one call, and `api` has the calls that we make. `group` decides what a group allows. `reads`
//! keeps what has been read, and `terminate` and `launch` make each write at most once. Nothing here runs, or holds memory,
//! until a policy has the type AWS.

mod api;
mod client;
mod error;
mod group;
mod instance_id;
mod launch;
mod reads;
mod terminate;
#[cfg(test)]
mod tests;
mod transport;
mod writes;

use std::{sync::OnceLock, time::Duration};

use nodekeep_client::Leadership;
use parking_lot::Mutex;

pub use self::error::Error;
use self::{client::Client, reads::Reads, writes::Writes};

/// The flags of the AWS provider.
#[derive(clap::Args, Clone, Copy, Debug)]
#[group(skip)]
pub struct Flags {
    /// Read each Auto Scaling group this often
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = at_least_a_second)]
    aws_poll_period: Duration,
    /// After a termination that may have reached AWS, wait this long for reads to show it before sending it again
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = at_least_a_second)]
    aws_read_lag: Duration,
}

fn at_least_a_second(text: &str) -> Result<Duration, String> {
    let duration = text.parse::<nodekeep_api::Duration>().map_err(|error| error.to_string())?.get();
    if duration < Duration::from_secs(1) { Err("write at least 1s".into()) } else { Ok(duration) }
}

/// The connection to AWS, and what this process knows about its groups and its own writes.
pub struct Aws {
    flags: Flags,
    leadership: Leadership,
    client: OnceLock<Result<Client, Error>>,
    /// This is held while groups are read, so that policies which share a group read it once.
    reads: tokio::sync::Mutex<Reads>,
    writes: Mutex<Writes>,
}

impl Aws {
    /// The region, the endpoints and the credentials are taken from the environment at the first use.
    pub fn new(flags: Flags, leadership: Leadership) -> Self {
        Self {
            flags,
            leadership,
            client: OnceLock::new(),
            reads: Default::default(),
            writes: Mutex::new(Writes::new()),
        }
    }

    /// Call this on becoming the leader. Another process may have sent any write until now.
    pub fn begin_term(&self) {
        *self.writes.lock() = Writes::new();
    }

    fn client(&self) -> Result<&Client, Error> {
        self.client.get_or_init(|| Client::new(transport::context())).as_ref().map_err(Clone::clone)
    }
}
