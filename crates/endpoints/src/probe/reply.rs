//! Reads as much of an HTTP/1 reply as a probe needs. An HTTP client's buffers and channels cost more than the probe.

use httparse::{EMPTY_HEADER, Response, Status, parse_chunk_size};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::transport::MAX_HEAD_BYTES;

const MAX_HEADERS: usize = 100;
/// The kubelet reads this much of a body, and fails the probe if that breaks off.
const BODY_BYTES_READ: usize = 10 << 10;
const READ_BYTES: usize = 1024;

#[derive(Debug, PartialEq)]
pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) location: Option<Vec<u8>>,
}

enum Framing {
    Length(usize),
    Chunks,
    UntilClosed,
}

/// `None` for what is no HTTP, or breaks off.
pub(super) async fn read(stream: &mut (impl AsyncRead + Unpin)) -> Option<Reply> {
    let (mut bytes, mut start) = (Vec::new(), 0);
    let (reply, framing) = loop {
        match head(bytes.get(start..)?)? {
            Status::Complete((length, reply, framing)) => {
                start += length;
                // Such as 103 Early Hints, which come before the reply itself.
                if !matches!(reply.status, 100 | 102..200) {
                    break (reply, framing);
                }
            }
            Status::Partial if bytes.len() < MAX_HEAD_BYTES && read_more(stream, &mut bytes).await? => {}
            Status::Partial => return None,
        }
    };
    while bytes.len() - start < BODY_BYTES_READ && !framing.is_whole(bytes.get(start..)?)? {
        if !read_more(stream, &mut bytes).await? {
            return matches!(framing, Framing::UntilClosed).then_some(reply);
        }
    }
    Some(reply)
}

/// Whether there was any.
async fn read_more(stream: &mut (impl AsyncRead + Unpin), bytes: &mut Vec<u8>) -> Option<bool> {
    bytes.reserve(READ_BYTES);
    match stream.read_buf(bytes).await {
        Ok(count) => Some(count > 0),
        // Many TLS servers close without saying so.
        Err(error) => (error.kind() == std::io::ErrorKind::UnexpectedEof).then_some(false),
    }
}

fn head(bytes: &[u8]) -> Option<Status<(usize, Reply, Framing)>> {
    if bytes.is_empty() {
        return Some(Status::Partial);
    }
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut response = Response::new(&mut headers);
    let Status::Complete(length) = response.parse(bytes).ok()? else { return Some(Status::Partial) };
    let header = |name| Some(response.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?.value);
    let status = response.code?;
    let framing = match (header("transfer-encoding"), header("content-length")) {
        _ if matches!(status, 100..200 | 204 | 304) => Framing::Length(0),
        (Some(coding), _) if coding.to_ascii_lowercase().ends_with(b"chunked") => Framing::Chunks,
        (None, Some(length)) => Framing::Length(str::from_utf8(length).ok()?.parse().ok()?),
        _ => Framing::UntilClosed,
    };
    Some(Status::Complete((length, Reply { status, location: header("location").map(Into::into) }, framing)))
}

impl Framing {
    /// `None` if the body is malformed.
    fn is_whole(&self, mut body: &[u8]) -> Option<bool> {
        match self {
            Self::Length(length) => Some(body.len() >= *length),
            Self::UntilClosed => Some(false),
            Self::Chunks => loop {
                let Status::Complete((line, size)) = parse_chunk_size(body).ok()? else { return Some(false) };
                let end = usize::try_from(size).ok()?.checked_add(line + "\r\n".len())?;
                match body.get(end..) {
                    Some(rest) if size > 0 => body = rest,
                    _ => return Some(size == 0),
                }
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    /// The reply comes a byte at a time, and then the connection is closed or left open.
    async fn status(reply: &str, closes: bool) -> Option<u16> {
        let (mut ours, mut theirs) = tokio::io::duplex(1);
        let send = async move {
            theirs.write_all(reply.replace('|', "\r\n").as_bytes()).await.unwrap();
            let _open = (!closes).then_some(theirs);
            std::future::pending().await
        };
        tokio::select! { reply = read(&mut ours) => Some(reply?.status), never = send => never }
    }

    #[tokio::test]
    async fn a_whole_reply_is_enough_though_the_connection_stays_open() {
        for (reply, expected) in [
            ("HTTP/1.1 200 OK|Content-Length: 2||ok", 200),
            ("HTTP/1.1 204||", 204),
            ("HTTP/1.1 103 Early Hints||HTTP/1.1 503 No|content-length: 0||", 503),
            ("HTTP/1.1 200 OK|Transfer-Encoding: Chunked||6;a=b|0||x|0||", 200),
            (&format!("HTTP/1.0 200 OK||{}", "x".repeat(BODY_BYTES_READ)), 200),
        ] {
            assert_eq!(status(reply, false).await, Some(expected), "{reply}");
        }
    }

    #[tokio::test]
    async fn what_breaks_off_or_is_no_http_is_no_reply() {
        assert_eq!(status("HTTP/1.0 200 OK||all", true).await, Some(200));
        for reply in ["", "HTTP/1.1 200 OK|", "HTTP/1.1 200 OK|Content-Length: 3||ok"] {
            assert_eq!(status(reply, true).await, None, "{reply}");
        }
        for reply in [
            "SSH-2.0|",
            "HTTP/1.1 200 OK|Content-Length: -1||",
            "HTTP/1.1 200 OK|Transfer-Encoding: chunked||ffffffffffffffff|",
            &"HTTP/1.1 100 Continue||".repeat(3000),
        ] {
            assert_eq!(status(reply, false).await, None, "{reply:.60}");
        }
    }
}
