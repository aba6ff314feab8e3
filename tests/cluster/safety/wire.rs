//! One TLS connection to a replica, for what an HTTP client would not send or show.

use std::{
    fs,
    io::{self, Read, Write},
    net::{Ipv4Addr, TcpStream},
    sync::{Arc, LazyLock},
    time::Duration,
};

use rustls::{ClientConfig, ClientConnection, StreamOwned, pki_types::CertificateDer};

/// A recorded review that any replica allows at `/validate`.
pub static REVIEW: LazyLock<String> = LazyLock::new(|| {
    fs::read_to_string(lab::repository().join("tests/data/reviews-1.36/validate-binding.json")).unwrap()
});

pub struct Wire(pub StreamOwned<ClientConnection, TcpStream>);

pub struct Answer {
    pub code: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

pub fn connect(port: u16) -> io::Result<TcpStream> {
    let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(Duration::from_secs(30)))?;
    socket.set_write_timeout(Some(Duration::from_secs(30)))?;
    Ok(socket)
}

pub fn head(length: usize) -> String {
    format!(
        "POST /validate HTTP/1.1\r\nhost: stallgate\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n"
    )
}

impl Wire {
    /// Verifies the name that the API server would.
    pub fn open(port: u16, tls: &Arc<ClientConfig>) -> io::Result<Self> {
        let name = "stallgate.stallgate-system.svc".try_into().unwrap();
        let mut stream = StreamOwned::new(ClientConnection::new(tls.clone(), name).unwrap(), connect(port)?);
        while stream.conn.is_handshaking() {
            stream.conn.complete_io(&mut stream.sock)?;
        }
        Ok(Self(stream))
    }

    pub fn certificate(&self) -> CertificateDer<'static> {
        self.0.conn.peer_certificates().unwrap()[0].clone()
    }

    /// A server may answer and hang up before it has the whole body, so a failed write is no error by itself.
    pub fn post(&mut self, body: &[u8]) -> io::Result<Answer> {
        let _ = self.0.write_all(head(body.len()).as_bytes()).and_then(|()| self.0.write_all(body));
        self.answer()
    }

    pub fn answer(&mut self) -> io::Result<Answer> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.extend(self.take(1)?);
        }
        let head = String::from_utf8_lossy(&head).to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let body = String::from_utf8_lossy(&self.take(length.unwrap_or(0))?).into_owned();
        Ok(Answer { code: head[9..12].parse().unwrap(), head, body })
    }

    /// Reads without first flushing what could not be written, as `StreamOwned` would.
    fn take(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let (mut bytes, mut have) = (vec![0; count], 0);
        while have < count {
            match self.0.conn.reader().read(&mut bytes[have..]) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(read) => have += read,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.0.conn.read_tls(&mut self.0.sock)?;
                    self.0.conn.process_new_packets().map_err(io::Error::other)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(bytes)
    }

    /// Panics unless a good review is allowed.
    #[track_caller]
    pub fn review(&mut self) -> Answer {
        let answer = self.post(REVIEW.as_bytes()).expect("an answer to a good review");
        assert!(answer.code == 200 && answer.body.contains(r#""allowed":true"#), "{} {}", answer.code, answer.body);
        answer
    }
}
