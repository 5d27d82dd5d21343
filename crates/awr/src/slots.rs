//! A bounded number of connections, in which a newcomer takes the place of the idlest.

use std::{
    net::{Shutdown, TcpStream},
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Instant,
};

use anyhow::{Context, Result};

pub const LIMIT: usize = 16;

/// In the order in which connections give way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Activity {
    SilentSince(Instant),
    AnsweredAt(Instant),
    Busy,
}

/// A connection's place, which is free again once this is dropped.
pub struct Slot {
    stream: TcpStream,
    activity: Mutex<Activity>,
}

impl Slot {
    fn activity(&self) -> Activity {
        *self.activity.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The connection cannot lose its place during `work`.
    pub fn busy<R>(&self, work: impl FnOnce() -> R) -> R {
        let set = |activity| *self.activity.lock().unwrap_or_else(PoisonError::into_inner) = activity;
        set(Activity::Busy);
        let result = work();
        set(Activity::AnsweredAt(Instant::now()));
        result
    }
}

#[derive(Default)]
pub struct Slots(Mutex<Vec<Weak<Slot>>>);

impl Slots {
    pub fn take(&self, stream: &TcpStream) -> Result<Arc<Slot>> {
        let activity = Mutex::new(Activity::SilentSince(Instant::now()));
        let slot = Arc::new(Slot { stream: stream.try_clone()?, activity });
        let mut taken = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut others: Vec<_> = taken.iter().filter_map(Weak::upgrade).collect();
        if others.len() >= LIMIT {
            others.sort_by_cached_key(|other| other.activity());
            let idlest = Some(others.remove(0)).filter(|idlest| idlest.activity() != Activity::Busy);
            let idlest = idlest.with_context(|| format!("{LIMIT} others are waiting for actions"))?;
            // This ends its thread's wait. It fails only if the client has gone already.
            idlest.stream.shutdown(Shutdown::Both).ok();
        }
        *taken = others.iter().chain([&slot]).map(Arc::downgrade).collect();
        Ok(slot)
    }
}
