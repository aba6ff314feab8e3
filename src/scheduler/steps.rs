//! Bounds a cycle by the work that it does, so that no clock is needed. A step is about a tenth of a microsecond.

pub const PER_CYCLE: usize = 40_000;
/// Putting one pod in its line.
pub const PER_POD: usize = 25;
/// Releasing one pod: choosing it, charging it, and writing its patch.
pub const PER_RELEASE: usize = 150;
/// Ranking one queue, or trying its line.
pub const PER_QUEUE: usize = 10;
/// Letting one pod end on a timeline.
pub const PER_ENDING: usize = 10;
/// Weighing one victim.
pub const PER_VICTIM: usize = 6;

#[derive(Debug)]
pub struct Steps {
    left: usize,
    has_searched: bool,
    interrupted: bool,
}

impl Steps {
    pub fn of_a_cycle() -> Self {
        Self { left: PER_CYCLE, has_searched: false, interrupted: false }
    }

    pub fn unlimited() -> Self {
        Self::at_most(usize::MAX)
    }

    pub(super) fn at_most(steps: usize) -> Self {
        Self { left: steps, ..Self::of_a_cycle() }
    }

    pub(super) fn left(&self) -> usize {
        self.left
    }

    pub fn spend(&mut self, steps: usize) {
        self.left = self.left.saturating_sub(steps);
    }

    pub fn are_spent(&self) -> bool {
        self.left == 0
    }

    /// Whether a search may go on whose result will be kept. A cycle's first always may, so that every cycle gets further.
    pub(super) fn allow_search(&mut self) -> bool {
        let is_first = !std::mem::replace(&mut self.has_searched, true);
        self.interrupted |= self.are_spent() && !is_first;
        !self.interrupted
    }

    /// A search was put off, so what has been concluded since does not hold, and must be asked again in the next cycle.
    pub(super) fn were_interrupted(&self) -> bool {
        self.interrupted
    }
}
