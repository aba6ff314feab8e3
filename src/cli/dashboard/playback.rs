//! Sets the mirror to any moment of a simulated run.

use std::cell::Cell;

use serde_json::{Value, json};

use super::{Dashboard, mirror::Mirror, trends::Trends};
use crate::{api::time::Moment, cli::shared::clock, simulator::Recording};

pub struct Playback {
    recording: Recording,
    /// How many frames the mirror has been given.
    played: Cell<usize>,
}

impl Playback {
    pub fn new(recording: Recording) -> Self {
        Self { recording, played: Cell::new(0) }
    }

    fn seconds(&self, at: Moment) -> u64 {
        at.since(self.recording.start).as_secs()
    }

    /// Goes to the last frame that is no later than `seconds` into the run, and gives its time. With no `seconds` it goes to
    /// the frame in which most pods wait, which has the most to show.
    pub async fn seek(&self, dashboard: &Dashboard, seconds: Option<u64>) -> Moment {
        let frames = &self.recording.frames;
        let wanted = match seconds {
            Some(seconds) => frames.partition_point(|frame| self.seconds(frame.at) <= seconds).max(1),
            None => (1..frames.len() + 1).rev().max_by_key(|end| frames[end - 1].waiting).unwrap_or(0),
        };
        if wanted < self.played.get() {
            dashboard.mirror.replace(Mirror::simulated(self.recording.native));
            dashboard.trends.replace(Trends::default());
            self.played.set(0);
        }
        for frame in frames.iter().take(wanted).skip(self.played.replace(wanted)) {
            clock::at(frame.at, async {
                let (mut mirror, mut trends) = (dashboard.mirror.borrow_mut(), dashboard.trends.borrow_mut());
                for change in &frame.changes {
                    mirror.apply(change.kind, &change.json, change.deleted, change.at);
                }
                trends.sample_queues(&mirror.index, frame.at);
                trends.sample_nodes(&mirror.index, &[], frame.at);
            })
            .await;
        }
        frames.iter().take(wanted).next_back().map_or(self.recording.start, |frame| frame.at)
    }

    /// What the slider needs. Times are in seconds from the start of the run.
    pub fn describe(&self, now: Moment) -> Value {
        let moments: Vec<_> = self.recording.frames.iter().map(|frame| self.seconds(frame.at)).collect();
        json!({"at": self.seconds(now), "moments": moments})
    }
}
