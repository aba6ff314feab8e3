//! Starting a lab, running scenarios in it, and waiting for its settings to take hold.

use lab::{Lab, NodeSpec, Options, Reply};

/// A lab with the shipped install and one replica.
pub fn start(options: Options, nodes: impl IntoIterator<Item = NodeSpec>) -> Lab {
    let lab = Lab::start(options);
    nodes.into_iter().for_each(|node| drop(lab.add_node(node)));
    lab.install();
    lab.start_stallgate(&["--poll-interval", "500ms", "--shutdown-delay", "0s"]);
    lab
}

/// So large that only quota holds pods back.
pub fn roomy_node() -> NodeSpec {
    NodeSpec::new("roomy").cpu("1000").capacity("example.com/gpu", "100")
}

/// Runs functions of a `&Lab` at once, each under its own name.
macro_rules! scenarios {
    ($lab:expr, [$($scenario:path),+ $(,)?]) => {
        $lab.scenarios(&[$((stringify!($scenario), &|| $scenario(&$lab))),+])
    };
}
pub(crate) use scenarios;

/// Repeats a request until its reply is as wanted, since settings reach the webhook and the API server by watches.
#[track_caller]
pub fn eventually(lab: &Lab, what: &str, request: impl Fn() -> Reply, wanted: impl Fn(&Reply) -> bool) -> Reply {
    let mut last = String::new();
    lab.wait_for(what, 30, || {
        let reply = request();
        let seen = format!("{} {:.300} {:?}", reply.code, reply.body["message"].to_string(), reply.warnings);
        if !wanted(&reply) && seen != last {
            eprintln!("{what}: so far {seen}");
            last = seen;
        }
        wanted(&reply).then_some(reply)
    })
}
