//! The policies. Each is a module whose `Settings` implement [`Architecture`](crate::architecture::Architecture).

use crate::architecture::{Parse, parse};

macro_rules! policies {
    ($($module:ident),+) => {
        $(mod $module;)+
        pub const POLICIES: &[Parse] = &[$(parse::<$module::Settings>),+];
    };
}

policies!(smolvla, pi0, compact);
