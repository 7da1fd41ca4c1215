//! Signs and sends one call to Auto Scaling or EC2, and pauses all calls after one is throttled or fails.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, Uri, header::CONTENT_TYPE};
use parking_lot::Mutex;
use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, ECSCredentialProvider, EnvCredentialProvider,
    RequestSigner,
};
use reqsign_core::{Context, Signer};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::Instant;

use crate::{Error, error::with_causes, transport::sha256_hex};

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
pub(crate) enum Service {
    AutoScaling,
    Ec2,
}

impl Service {
    /// The name in host names, signatures and IAM actions.
    fn name(self) -> &'static str {
        match self {
            Self::AutoScaling => "autoscaling",
            Self::Ec2 => "ec2",
        }
    }

    fn version(self) -> &'static str {
        match self {
            Self::AutoScaling => "2011-01-01",
            Self::Ec2 => "2016-11-15",
        }
    }

    fn endpoint_variable(self) -> &'static str {
        match self {
            Self::AutoScaling => "AWS_ENDPOINT_URL_AUTO_SCALING",
            Self::Ec2 => "AWS_ENDPOINT_URL_EC2",
        }
    }
}

#[derive(Clone)]
pub(crate) struct Call {
    service: Service,
    action: &'static str,
    parameters: Vec<(String, String)>,
}

impl Call {
    pub(crate) fn new(service: Service, action: &'static str) -> Self {
        Self { service, action, parameters: Vec::new() }
    }

    pub(crate) fn with(mut self, name: &str, value: &(impl ToString + ?Sized)) -> Self {
        self.parameters.push((name.into(), value.to_string()));
        self
    }

    /// Adds `prefix.1`, `prefix.2` and so on.
    pub(crate) fn with_list<T: ToString>(self, prefix: &str, values: &[T]) -> Self {
        (1..)
            .zip(values)
            .fold(self, |call, (number, value): (usize, _)| call.with(&format!("{prefix}.{number}"), value))
    }

    /// The call's name as an IAM policy has it.
    fn permission(&self) -> String {
        format!("{}:{}", self.service.name(), self.action)
    }
}

struct Endpoint {
    url: Uri,
    signer: Signer<Credential>,
}

#[derive(Default)]
struct Backoff {
    failures: u32,
    /// The end of the pause, and the error that began it.
    pause: Option<(Instant, Error)>,
}

pub(crate) struct Client {
    pub(crate) region: String,
    context: Context,
    auto_scaling: Endpoint,
    ec2: Endpoint,
    backoff: Mutex<Backoff>,
}

fn variable(context: &Context, name: &str) -> Option<String> {
    context.env_var(name).filter(|value| !value.is_empty())
}

impl Endpoint {
    fn new(context: &Context, service: Service, region: &str) -> Result<Self, Error> {
        let is_ignored =
            variable(context, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS").is_some_and(|it| it.eq_ignore_ascii_case("true"));
        let mut names = [service.endpoint_variable(), "AWS_ENDPOINT_URL"].into_iter().filter(|_| !is_ignored);
        let suffix = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let (source, url) = names
            .find_map(|name| Some((name, variable(context, name)?)))
            .unwrap_or_else(|| ("AWS_REGION", format!("https://{}.{region}.{suffix}/", service.name())));
        let url = url.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let url = url
            .ok_or_else(|| Error::Misconfigured(format!("{source} does not give an http or https URL: correct it")))?;

        // The source is chosen here, since a chain would hide its error. The node's own role is never used.
        let is_set = |name| variable(context, name).is_some();
        let (context, signing) = (context.clone(), RequestSigner::new(service.name(), region));
        let signer = if is_set("AWS_ACCESS_KEY_ID") {
            if !is_set("AWS_SECRET_ACCESS_KEY") {
                return Err(Error::Misconfigured(
                    "AWS_ACCESS_KEY_ID is set without AWS_SECRET_ACCESS_KEY: set both".into(),
                ));
            }
            Signer::new(context, EnvCredentialProvider::new(), signing)
        } else if is_set("AWS_WEB_IDENTITY_TOKEN_FILE") {
            let source = AssumeRoleWithWebIdentityCredentialProvider::new().with_region(region.into());
            Signer::new(context, source.with_regional_sts_endpoint(), signing)
        } else if is_set("AWS_CONTAINER_CREDENTIALS_FULL_URI") {
            Signer::new(context, ECSCredentialProvider::new(), signing)
        } else {
            return Err(Error::Misconfigured(
                "the controller has no AWS credentials: set the chart's value disruption.providers.aws.roleARN or \
                 disruption.providers.aws.credentialsSecret, or create a Pod Identity association and restart it"
                    .into(),
            ));
        };
        Ok(Self { url, signer })
    }
}

impl Client {
    pub(crate) fn new(context: Context) -> Result<Self, Error> {
        let region = variable(&context, "AWS_REGION").or_else(|| variable(&context, "AWS_DEFAULT_REGION"));
        let region = region.ok_or_else(|| {
            Error::Misconfigured(
                "the controller has no AWS region: set the chart's value disruption.providers.aws.region".into(),
            )
        })?;
        Ok(Self {
            auto_scaling: Endpoint::new(&context, Service::AutoScaling, &region)?,
            ec2: Endpoint::new(&context, Service::Ec2, &region)?,
            region,
            context,
            backoff: Mutex::default(),
        })
    }

    pub(crate) async fn read<T: DeserializeOwned>(&self, call: &Call) -> Result<T, Error> {
        self.send(call, self.sign(call).await?).await
    }

    /// This may fetch credentials, and sends nothing else.
    pub(crate) async fn sign(&self, call: &Call) -> Result<Request<Bytes>, Error> {
        if let Some((_, error)) = self.backoff.lock().pause.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return Err(if error.may_pass() { Error::NotNow(error.to_string()) } else { error.clone() });
        }
        let endpoint = match call.service {
            Service::AutoScaling => &self.auto_scaling,
            Service::Ec2 => &self.ec2,
        };
        let body = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", call.action), ("Version", call.service.version())])
            .extend_pairs(&call.parameters)
            .finish();
        let request = Request::post(&endpoint.url)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded; charset=utf-8")
            .header("x-amz-content-sha256", sha256_hex(body.as_bytes()))
            .body(Bytes::from(body));
        let (mut head, body) = request.map_err(|error| Error::Misconfigured(error.to_string()))?.into_parts();
        match endpoint.signer.sign(&mut head, None).await {
            Ok(()) => Ok(Request::from_parts(head, body)),
            Err(error) => Err(self.pause(Error::NotNow(format!(
                "the controller cannot get AWS credentials: {:.300}",
                with_causes(&error)
            )))),
        }
    }

    pub(crate) async fn send<T: DeserializeOwned>(&self, call: &Call, request: Request<Bytes>) -> Result<T, Error> {
        let unanswered = |why: &str| {
            self.pause(Error::Unanswered(format!("{} has no usable reply from AWS: {why:.300}", call.permission())))
        };
        let reply = self.context.http_send(request).await.map_err(|error| unanswered(&error.to_string()))?;
        if !reply.status().is_success() {
            return Err(match classify(call, &reply) {
                error @ (Error::Rejected(_) | Error::NoSuchTemplate) => error,
                // A permission to write may be missing for one group only, and the other groups go on.
                error @ Error::Misconfigured(_) if !call.action.starts_with("Describe") => error,
                error => self.pause(error),
            });
        }
        let parsed = quick_xml::de::from_reader(&reply.body()[..]);
        let parsed = parsed.map_err(|error| unanswered(&format!("the reply cannot be read: {error}")))?;
        // One success does not shorten the pauses, since another call may be the one that keeps failing.
        let backoff = &mut *self.backoff.lock();
        if backoff.pause.as_ref().is_none_or(|(until, _)| until.elapsed() > LONGEST_PAUSE) {
            *backoff = Backoff::default();
        }
        Ok(parsed)
    }

    fn pause(&self, error: Error) -> Error {
        let backoff = &mut *self.backoff.lock();
        let longest = FIRST_PAUSE.saturating_mul(1 << backoff.failures.min(8)).min(LONGEST_PAUSE);
        let pause = longest.mul_f64(0.5 + fastrand::f64() / 2.0);
        *backoff = Backoff {
            failures: backoff.failures.saturating_add(1),
            pause: Some((Instant::now() + pause, error.clone())),
        };
        tracing::warn!(%error, seconds = pause.as_secs(), "calls to AWS are paused");
        error
    }
}

/// Auto Scaling puts its error in `Error`, and EC2 in `Errors/Error`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ErrorReply {
    error: Option<ErrorDetail>,
    errors: Option<Box<ErrorReply>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ErrorDetail {
    code: String,
    message: String,
}

fn classify(call: &Call, reply: &Response<Bytes>) -> Error {
    let parsed: ErrorReply = quick_xml::de::from_reader(&reply.body()[..]).unwrap_or_default();
    let ErrorDetail { code, message } = parsed.error.or_else(|| parsed.errors?.error).unwrap_or_default();
    let (permission, status) = (call.permission(), reply.status());
    match code.as_str() {
        "Throttling" | "RequestLimitExceeded" | "ResourceContention" | "ScalingActivityInProgress" => {
            Error::NotNow(format!("AWS has put off {permission} with {code}"))
        }
        "AccessDenied" | "AccessDeniedException" | "UnauthorizedOperation" => {
            Error::Misconfigured(format!("AWS denies {permission}: allow that action in the controller's IAM policy"))
        }
        "IdempotentCallInProgress" => Error::Unanswered(format!("AWS is still working on {permission}")),
        _ if code.is_empty() || status.is_server_error() => {
            Error::Unanswered(format!("AWS has answered {permission} with the status {} {code:.64}", status.as_u16()))
        }
        "InvalidLaunchTemplateId.NotFound" | "InvalidLaunchTemplateName.NotFoundException" => Error::NoSuchTemplate,
        _ if code == "RequestExpired" || matches!(status.as_u16(), 401 | 403) => Error::Misconfigured(format!(
            "AWS refuses the controller's credentials with {code:.64}: check them, and the clock of the controller's node"
        )),
        _ => Error::Rejected(format!("AWS has rejected {permission} with {code:.64}: {message:.300}")),
    }
}
