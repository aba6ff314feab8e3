//! The built-in dashboard in a real browser, of a cluster and of a simulation, and Grafana's against a real `/metrics`.

mod browser;
mod live;
mod looks;
mod simulated;
