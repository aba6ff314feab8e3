//! Oversized, countless and slow requests are refused or bounded, while good ones are answered.

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
    process::Command,
    sync::{Arc, Barrier, Mutex},
    time::Duration,
};

use lab::{Lab, Replica, pki};
use rustls::ClientConfig;

use super::{
    lab_with_a_node,
    wire::{self, REVIEW, Wire},
};

const MIB: usize = 1 << 20;

struct Target<'a> {
    lab: &'a Lab,
    replica: Replica,
    tls: Arc<ClientConfig>,
}

/// The cap is checked against the kernel's record of the process's peak resident memory, which needs no privilege.
#[test]
fn bad_requests_are_bounded_within_128_mib_and_good_ones_are_answered() {
    let raise = Command::new("sh").args(["-c", r#"prlimit --pid "$PPID" --nofile="$(ulimit -Hn)":"#]).status();
    assert!(
        raise.unwrap().success(),
        "2,000 connections need prlimit, of util-linux, to raise the limit on open files"
    );
    let lab = lab_with_a_node();
    let replica = lab.start_stallgate(&[]);
    let target = Target { lab: &lab, replica, tls: pki::client_config(&lab.stallgate_ca(), None) };

    let good = |_| drop(target.open().review());
    let answered = lab.meanwhile(Duration::from_millis(20), good, || {
        target.refuses_bad_bodies();
        target.bounds_large_bodies();
        target.drops_slow_connections();
    });
    let peak = target.replica.memory_kib("VmHWM").unwrap() / 1024;
    lab::notice(&format!(
        "peak resident memory (VmHWM, no cgroup) {peak} MiB; {answered} good reviews answered meanwhile"
    ));
    assert!(peak < 128 && answered > 0);
}

/// A good review, `size` bytes long.
fn padded(size: usize) -> Vec<u8> {
    let (before, after) = REVIEW.split_once("\"target\"").unwrap();
    let padding = "x".repeat(size - REVIEW.len() - r#""padding":"","#.len());
    format!(r#"{before}"padding":"{padding}","target"{after}"#).into_bytes()
}

impl Target<'_> {
    #[track_caller]
    fn open(&self) -> Wire {
        Wire::open(self.replica.port, &self.tls).expect("a connection")
    }

    fn refuses_bad_bodies(&self) {
        let wide = format!(r#"{{"request":{{"uid":"u","object":[{}0]}}}}"#, "0,".repeat(3 * MIB));
        for (case, body, code, cause) in [
            ("64 MiB", padded(64 * MIB), 413, "7 MiB"),
            ("a byte too many", padded(7 * MIB + 1), 413, "7 MiB"),
            ("as much as is allowed", padded(7 * MIB), 200, "allowed"),
            ("a million brackets", vec![b'['; 1_000_000], 400, "nest"),
            ("three million values", wide.into_bytes(), 400, "values"),
            ("not JSON", b"\xff\xfe<html>".to_vec(), 400, ""),
        ] {
            let answer = self.open().post(&body).unwrap_or_else(|error| panic!("{case}: {error}"));
            assert!(answer.code == code && answer.body.contains(cause), "{case}: {} {}", answer.code, answer.body);
        }

        let mut undeclared = self.open();
        let head = wire::head(0).replace("content-length: 0", "transfer-encoding: chunked");
        let chunk = format!("{MIB:x}\r\n{}\r\n", " ".repeat(MIB));
        let _ = [&head].into_iter().chain([&chunk; 64]).try_for_each(|part| undeclared.0.write_all(part.as_bytes()));
        assert_eq!(undeclared.answer().unwrap().code, 413, "64 MiB in chunks");
    }

    fn bounds_large_bodies(&self) {
        let (body, together, codes) = (padded(7 * MIB), Barrier::new(200), Mutex::new(BTreeMap::new()));
        // A connection that has had a request answered may sit idle while the others are opened.
        let wires: Vec<_> =
            (0..200).map(|_| Mutex::new(self.open())).inspect(|wire| drop(wire.lock().unwrap().review())).collect();
        lab::in_parallel(200, 200, |index| {
            together.wait();
            let code = wires[index].lock().unwrap().post(&body).map(|answer| answer.code);
            *codes.lock().unwrap().entry(code.map_err(|error| error.kind())).or_insert(0) += 1;
        });
        let codes = codes.into_inner().unwrap();
        assert!(codes.keys().all(|code| matches!(code, Ok(200 | 408 | 429))), "{codes:?}");
        assert!(codes.contains_key(&Ok(429)), "{codes:?}");
        self.lab.wait_until("a large review is answered again", 30, || {
            self.open().post(&body).is_ok_and(|answer| answer.code == 200)
        });
    }

    /// A quarter each never start TLS, never start a request, dribble its headers, and dribble its body.
    fn drops_slow_connections(&self) {
        let (mut idle, mut dribbling) = (Vec::new(), Vec::new());
        for _ in 0..500 {
            idle.push(wire::connect(self.replica.port).unwrap());
            idle.push(self.open().0.sock);
            for start in ["POST /validate HTTP/1.1\r\nslow: ", &wire::head(30_000)] {
                let mut wire = self.open();
                wire.0.write_all(start.as_bytes()).unwrap();
                dribbling.push(wire);
            }
        }
        let open = self.replica.metric("stallgate_connections", &[]);
        assert!(open > 0.0 && open <= 1024.0, "{open} connections are open");
        for socket in &idle {
            socket.set_nonblocking(true).unwrap();
        }
        self.lab.wait_until("the server has hung up on all 2,000", 30, || {
            dribbling.retain_mut(|wire| wire.0.write_all(b" ").and_then(|()| wire.0.flush()).is_ok());
            idle.retain_mut(|socket| {
                socket.read_to_end(&mut Vec::new()).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
            });
            idle.is_empty() && dribbling.is_empty()
        });
    }
}
