//! Where a history's choices come from.

use std::ops::RangeInclusive;

/// One byte is spent on each choice, so a fuzzer's small edit changes one choice. After the last, all are zero.
pub struct Dice(std::vec::IntoIter<u8>);

impl Dice {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self(bytes.into_iter())
    }

    pub fn is_spent(&self) -> bool {
        self.0.len() == 0
    }

    pub fn within(&mut self, range: RangeInclusive<u32>) -> u32 {
        range.start() + u32::from(self.0.next().unwrap_or(0)) % (range.end() - range.start() + 1)
    }

    pub fn one_in(&mut self, n: u32) -> bool {
        self.within(1..=n) == n
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> Option<T> {
        let last = u32::try_from(items.len()).ok()?.checked_sub(1)?;
        Some(items[self.within(0..=last) as usize])
    }
}
