//! Reads as much of an HTTP/1 reply as a probe needs.
//!
//! Probes do not use a full HTTP client, because its buffers and channels would cost more than the probe itself.

use httparse::{EMPTY_HEADER, Response, Status, parse_chunk_size};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::transport::MAX_HEAD_BYTES;

const MAX_HEADERS: usize = 100;
/// The kubelet reads this much of a body, and fails the probe if the connection breaks before that.
const BODY_BYTES_READ: usize = 10 << 10;
const READ_BYTES: usize = 1024;

#[derive(Debug, PartialEq)]
pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) location: Option<Vec<u8>>,
}

/// How the end of a body is marked.
enum Framing {
    Length(usize),
    Chunks,
    UntilClosed,
}

/// The status line and headers of a reply.
struct Head {
    /// The size of the head in bytes.
    length: usize,
    reply: Reply,
    framing: Framing,
}

/// Returns `None` if the reply is not valid HTTP, or if the connection breaks before the reply is complete.
pub(super) async fn read(stream: &mut (impl AsyncRead + Unpin)) -> Option<Reply> {
    let mut bytes = Vec::new();
    let mut start = 0;
    let Head { reply, framing, .. } = loop {
        match parse_head(bytes.get(start..)?)? {
            Status::Complete(head) => {
                start += head.length;
                // An informational reply, such as 103 Early Hints, comes before the real reply and is skipped.
                if !matches!(head.reply.status, 100 | 102..200) {
                    break head;
                }
            }
            Status::Partial => {
                if bytes.len() >= MAX_HEAD_BYTES || !read_more(stream, &mut bytes).await? {
                    return None;
                }
            }
        }
    };
    while bytes.len() - start < BODY_BYTES_READ && !framing.is_complete(bytes.get(start..)?)? {
        if !read_more(stream, &mut bytes).await? {
            return match framing {
                Framing::UntilClosed => Some(reply),
                Framing::Length(_) | Framing::Chunks => None,
            };
        }
    }
    Some(reply)
}

/// Appends the next bytes of the stream. Returns `Some(false)` at the end of the stream, and `None` on an error.
async fn read_more(stream: &mut (impl AsyncRead + Unpin), bytes: &mut Vec<u8>) -> Option<bool> {
    bytes.reserve(READ_BYTES);
    match stream.read_buf(bytes).await {
        Ok(count) => Some(count > 0),
        // Many TLS servers close the connection without sending `close_notify`.
        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Some(false),
        Err(_) => None,
    }
}

/// Returns `None` if the head is malformed.
fn parse_head(bytes: &[u8]) -> Option<Status<Head>> {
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
    let reply = Reply { status, location: header("location").map(Into::into) };
    Some(Status::Complete(Head { length, reply, framing }))
}

impl Framing {
    /// Returns whether `body` is the entire body, or `None` if the body is malformed.
    fn is_complete(&self, mut body: &[u8]) -> Option<bool> {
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

    /// Sends the reply one byte at a time, with `|` standing for a line end, and then closes the connection if asked to.
    async fn status(reply: &str, closes: bool) -> Option<u16> {
        let (mut ours, mut theirs) = tokio::io::duplex(1);
        let send = async move {
            theirs.write_all(reply.replace('|', "\r\n").as_bytes()).await.unwrap();
            if closes {
                drop(theirs);
            }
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
    async fn an_incomplete_or_malformed_reply_is_rejected() {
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
