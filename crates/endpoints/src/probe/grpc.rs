//! The gRPC health check, which uses no TLS, like the kubelet's.

use std::net::SocketAddr;

use bytes::{BufMut, Bytes};
use http::{HeaderMap, Request};
use prost::Message;
use tokio::net::TcpStream;

use super::error::ProbeError;
use crate::transport::drive_connection;

/// The size of the prefix of a gRPC message, which holds a compression flag and the length of the message.
const FRAME_HEAD_BYTES: usize = 5;
/// Reading stops after this much of a reply. A real one has a few bytes, and a longer one fails or times out.
const MAX_REPLY_BYTES: usize = 1024;
const MAX_HEADER_BYTES: u32 = 16 * 1024;
const NOT_COMPRESSED: u8 = 0;
const NO_VALID_REPLY: &str = "the server did not send a complete gRPC reply";

// These are the values of the `grpc-status` trailer that get their own error text.
const OK: u8 = 0;
const NOT_FOUND: u8 = 5;
const UNIMPLEMENTED: u8 = 12;

// These are values of `CheckResponse::status`.
const SERVING: i32 = 1;
const NOT_SERVING: i32 = 2;

#[derive(Message)]
struct CheckRequest {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(Message)]
struct CheckResponse {
    #[prost(int32, tag = "1")]
    status: i32,
}

/// The caller applies the probe's timeout.
pub(super) async fn check(socket: SocketAddr, authority: &str, service: &str) -> Result<(), ProbeError> {
    let request = Request::post(format!("http://{authority}/grpc.health.v1.Health/Check"))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .header("user-agent", "nodekeep-probe")
        .body(())
        .map_err(|_| ProbeError::Target("the host name cannot be used in a gRPC request".into()))?;
    let message = CheckRequest { service: service.into() }.encode_to_vec();
    let mut frame = vec![NOT_COMPRESSED];
    frame.put_u32(message.len().try_into().unwrap_or_default());
    frame.extend(message);

    let stream = TcpStream::connect(socket).await?;
    stream.set_nodelay(true)?;
    let exchange = async {
        let (sender, connection) =
            h2::client::Builder::new().max_header_list_size(MAX_HEADER_BYTES).handshake(stream).await?;
        let call = async {
            let (reply, mut sending) = sender.ready().await?.send_request(request, false)?;
            sending.send_data(Bytes::from(frame), true)?;
            let (head, mut incoming) = reply.await?.into_parts();
            let mut body = Vec::new();
            while body.len() < MAX_REPLY_BYTES
                && let Some(chunk) = incoming.data().await
            {
                body.extend(chunk?);
            }
            // A reply that is an error may have its status in the headers, and no trailers.
            Ok::<_, h2::Error>((incoming.trailers().await?.unwrap_or(head.headers), body))
        };
        drive_connection(connection, call).await
    };
    let (trailers, body) = exchange.await.map_err(|_| ProbeError::Target(NO_VALID_REPLY.into()))?;
    interpret(&trailers, &body).map_err(ProbeError::Target)
}

fn interpret(trailers: &HeaderMap, body: &[u8]) -> Result<(), String> {
    let status = trailers.get("grpc-status").and_then(|status| status.to_str().ok()?.parse::<u8>().ok());
    let reply = body.get(FRAME_HEAD_BYTES..).and_then(|message| CheckResponse::decode(message).ok());
    match (status, reply.map(|reply| reply.status)) {
        (Some(OK), Some(SERVING)) => Ok(()),
        (Some(OK), Some(NOT_SERVING)) => Err("the server reports NOT_SERVING".into()),
        (Some(OK), Some(_)) => Err("the server reports UNKNOWN".into()),
        (Some(NOT_FOUND), _) => Err("the server does not know the service in spec.probe.grpc.service".into()),
        (Some(UNIMPLEMENTED), _) => Err("the server does not implement gRPC health checks".into()),
        (Some(OK) | None, _) => Err(NO_VALID_REPLY.into()),
        (Some(code), _) => Err(format!("the probe got gRPC status {code}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_serving_passes() {
        let outcome = |status: u16, body: &[u8]| {
            interpret(&HeaderMap::from_iter([("grpc-status".parse().unwrap(), status.into())]), body)
        };
        assert_eq!(outcome(0, &[0, 0, 0, 0, 2, 8, 1]), Ok(()));
        assert_eq!(outcome(0, &[0, 0, 0, 0, 2, 8, 2]), Err("the server reports NOT_SERVING".into()));
        assert_eq!(outcome(0, &[0; 5]), Err("the server reports UNKNOWN".into()));
        assert_eq!(outcome(14, &[0, 0, 0, 0, 2, 8, 1]), Err("the probe got gRPC status 14".into()));
        assert!(outcome(0, &[]).is_err() && interpret(&HeaderMap::new(), &[0, 0, 0, 0, 2, 8, 1]).is_err());
    }
}
