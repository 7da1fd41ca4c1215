//! The gRPC health check, in plain text as the kubelet's is.

use std::net::SocketAddr;

use bytes::{BufMut, Bytes};
use http::{HeaderMap, Request};
use prost::Message;
use tokio::net::TcpStream;

use super::ProbeError;
use crate::transport::driving;

/// Before each message: whether it is compressed, and its length.
const FRAME_HEAD_BYTES: usize = 5;
const MAX_REPLY_BYTES: usize = 1024;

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

pub(super) async fn check(socket: SocketAddr, authority: &str, service: &str) -> Result<(), ProbeError> {
    let request = Request::post(format!("http://{authority}/grpc.health.v1.Health/Check"))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .header("user-agent", "nodekeep-probe")
        .body(())
        .map_err(|_| ProbeError::Target("invalid host".into()))?;
    let message = CheckRequest { service: service.into() }.encode_to_vec();
    let mut frame = vec![0];
    frame.put_u32(message.len().try_into().unwrap_or_default());
    frame.extend(message);

    let stream = TcpStream::connect(socket).await?;
    stream.set_nodelay(true)?;
    let exchange = async {
        let (sender, connection) = h2::client::Builder::new().max_header_list_size(16 << 10).handshake(stream).await?;
        let call = async {
            let (reply, mut sending) = sender.ready().await?.send_request(request, false)?;
            sending.send_data(Bytes::from(frame), true)?;
            let ((head, mut incoming), mut body) = (reply.await?.into_parts(), Vec::new());
            while body.len() < MAX_REPLY_BYTES
                && let Some(chunk) = incoming.data().await
            {
                body.extend(chunk?);
            }
            // A refusal may come as headers alone.
            Ok::<_, h2::Error>((incoming.trailers().await?.unwrap_or(head.headers), body))
        };
        driving(connection, call).await
    };
    let (trailers, body) = exchange.await.map_err(|_| ProbeError::Target("no whole gRPC reply".into()))?;
    judge(&trailers, &body).map_err(ProbeError::Target)
}

fn judge(trailers: &HeaderMap, body: &[u8]) -> Result<(), String> {
    let status = trailers.get("grpc-status").and_then(|status| status.to_str().ok()?.parse::<u8>().ok());
    let reply = body.get(FRAME_HEAD_BYTES..).and_then(|message| CheckResponse::decode(message).ok());
    match (status, reply.map(|reply| reply.status)) {
        (Some(0), Some(1)) => Ok(()),
        (Some(0), Some(2)) => Err("it says NOT_SERVING".into()),
        (Some(0), Some(_)) => Err("it says UNKNOWN".into()),
        (Some(5), _) => Err("it does not know that gRPC service".into()),
        (Some(12), _) => Err("it does not implement gRPC health checks".into()),
        (Some(0) | None, _) => Err("no whole gRPC reply".into()),
        (Some(code), _) => Err(format!("gRPC status {code}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_serving_passes() {
        let judged = |status: u16, body: &[u8]| {
            judge(&HeaderMap::from_iter([("grpc-status".parse().unwrap(), status.into())]), body)
        };
        assert_eq!(judged(0, &[0, 0, 0, 0, 2, 8, 1]), Ok(()));
        assert_eq!(judged(0, &[0, 0, 0, 0, 2, 8, 2]), Err("it says NOT_SERVING".into()));
        assert_eq!(judged(0, &[0; 5]), Err("it says UNKNOWN".into()));
        assert_eq!(judged(14, &[0, 0, 0, 0, 2, 8, 1]), Err("gRPC status 14".into()));
        assert!(judged(0, &[]).is_err() && judge(&HeaderMap::new(), &[0, 0, 0, 0, 2, 8, 1]).is_err());
    }
}
