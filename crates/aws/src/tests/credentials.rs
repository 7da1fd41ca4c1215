//! The region, the endpoints and the credentials come from the environment, as in the AWS CLI.

use super::*;
use crate::client::{Call, Service};

/// Answers as STS or the Pod Identity agent would, and keeps the requests.
#[derive(Clone, Debug, Default)]
struct Issuer(Arc<Mutex<Vec<String>>>);

impl HttpSend for Issuer {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        let login = request.headers().get("authorization").map(|value| value.to_str().unwrap());
        self.0.lock().push(format!(
            "{} {} {}",
            request.uri(),
            login.unwrap_or_default(),
            std::str::from_utf8(request.body()).unwrap()
        ));
        let body = if login.is_some() {
            r#"{"AccessKeyId": "of-agent", "SecretAccessKey": "s", "Token": "t", "Expiration": "2100-01-01T00:00:00Z"}"#
        } else {
            "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
             <AccessKeyId>of-sts</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>\
             <Expiration>2100-01-01T00:00:00Z</Expiration>\
             </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
        };
        Ok(Response::new(body.into()))
    }
}

async fn signed(variables: &[(&str, &str)], issuer: &Issuer) -> Result<Request<Bytes>, Error> {
    Client::new(context(variables, issuer.clone()))?.sign(&Call::new(Service::Ec2, "DescribeInstances")).await
}

#[tokio::test]
async fn the_endpoint_follows_the_region_unless_one_is_given() {
    let general = ("AWS_ENDPOINT_URL", "http://127.0.0.1:1");
    for (variables, expected) in [
        (vec![], "https://ec2.eu-west-1.amazonaws.com/"),
        (vec![("AWS_REGION", ""), ("AWS_DEFAULT_REGION", "cn-north-1")], "https://ec2.cn-north-1.amazonaws.com.cn/"),
        (vec![general], "http://127.0.0.1:1/"),
        (vec![general, ("AWS_ENDPOINT_URL_EC2", "http://127.0.0.1:2")], "http://127.0.0.1:2/"),
        (vec![general, ("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true")], "https://ec2.eu-west-1.amazonaws.com/"),
    ] {
        let request = signed(&[&KEYS, &variables[..]].concat(), &Issuer::default()).await.unwrap();
        assert_eq!(request.uri().to_string(), expected);
    }
}

#[tokio::test]
async fn irsa_and_pod_identity_trade_their_token_files_for_keys() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "the-token").unwrap();
    let path = file.path().to_str().unwrap();
    let irsa = [("AWS_WEB_IDENTITY_TOKEN_FILE", path), ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/nodekeep")];
    let agent = "http://127.0.0.1:1/v1/credentials";
    let pod_identity =
        [("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", path), ("AWS_CONTAINER_CREDENTIALS_FULL_URI", agent)];
    for (variables, url, key) in
        [(irsa, "https://sts.eu-west-1.amazonaws.com/", "of-sts"), (pod_identity, agent, "of-agent")]
    {
        let issuer = Issuer::default();
        let request = signed(&[&KEYS[..1], &variables].concat(), &issuer).await.unwrap();
        assert!(request.headers()["authorization"].to_str().unwrap().contains(&format!("Credential={key}/")));
        assert_eq!(request.headers()["x-amz-security-token"], "t");
        let asked = issuer.0.lock().join("\n");
        assert!(asked.starts_with(url) && asked.contains("the-token"), "{asked}");
    }
}

#[tokio::test]
async fn what_is_missing_is_named_and_the_metadata_service_is_never_asked() {
    let unreadable = [KEYS[0], ("AWS_WEB_IDENTITY_TOKEN_FILE", "/no/token"), ("AWS_ROLE_ARN", "arn")];
    for (variables, expected) in [
        (&KEYS[1..], "disruption.providers.aws.region"),
        (&KEYS[..1], "disruption.providers.aws.roleARN"),
        (&[KEYS[0], ("AWS_ENDPOINT_URL", "localhost:4566")], "AWS_ENDPOINT_URL does not give"),
        (&unreadable, "/no/token"),
    ] {
        let issuer = Issuer::default();
        let error = signed(variables, &issuer).await.unwrap_err().to_string();
        assert!(error.contains(expected) && issuer.0.lock().is_empty(), "{error}");
    }
}
