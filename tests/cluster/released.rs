//! The part of `tests/released.txt` that needs a server. `tests/cli/released.rs` checks the rest.

use lab::Replica;

pub fn every_probe_answers(replica: &Replica) {
    for path in include_str!("../released.txt").lines().filter_map(|line| line.strip_prefix("probe ")) {
        assert_eq!(replica.status.get(path).code, 200, "{path}");
    }
}
