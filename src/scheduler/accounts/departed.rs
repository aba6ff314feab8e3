//! Keeps the hours of deleted Queues in their Pool's status, in bounded space.

use crate::api::{
    calendar::date_of,
    history::{Departed, History, first_day_kept},
    time::Moment,
};

/// Days times resources, of all of a Pool's departed queues together. That is some 200 kB.
const MOST_FIGURES: usize = 24_000;
const MOST_QUEUES: usize = 200;
const OTHERS: &str = "(others)";

fn figures(history: &History) -> usize {
    history.months.values().flat_map(|keys| keys.values()).map(Vec::len).sum()
}

/// What is stored, with those of `new` that it lacks. Past the limits, those that left first are summed under one name.
///
/// A queue whose hours end no later than that sum's is in it already.
pub(super) fn merge(stored: &[Departed], new: &mut Vec<Departed>, now: Moment) -> Vec<Departed> {
    let (others, mut all): (Vec<_>, Vec<_>) = stored.iter().cloned().partition(|it| it.uid.is_empty());
    let mut others = others.into_iter().next().map(|it| it.history).unwrap_or_default();
    new.retain(|it| it.history.through > others.through && all.iter().all(|known| known.uid != it.uid));
    all.extend(new.iter().cloned());
    all.sort_by_key(|it| it.history.through);
    let first_day = first_day_kept(date_of(now));
    all.iter_mut().map(|it| &mut it.history).chain([&mut others]).for_each(|history| history.forget_before(first_day));
    all.retain(|it| !it.history.months.is_empty());

    let mut size: usize = all.iter().map(|it| figures(&it.history)).sum();
    while size > MOST_FIGURES || all.len() > MOST_QUEUES {
        let oldest = all.remove(0).history;
        size -= figures(&oldest);
        oldest.days().for_each(|(date, key, hours)| others.add(date, [(key.to_owned(), hours)].into_iter()));
        others.through = oldest.through;
    }
    if !others.months.is_empty() {
        all.insert(
            0,
            Departed { namespace: OTHERS.into(), queue: OTHERS.into(), uid: String::new(), history: others.rounded() },
        );
    }
    all
}
