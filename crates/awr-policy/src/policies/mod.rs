//! The policies. Each is a module with an `INFO`, and `Settings` that implement `Architecture`.

use crate::architecture::{Parse, PolicyInfo, parse};

macro_rules! policies {
    ($($module:ident),+) => {
        $(mod $module;)+
        pub const POLICIES: &[(&PolicyInfo, Parse)] = &[$((&$module::INFO, parse::<$module::Settings>)),+];
    };
}

policies!(smolvla, pi0, compact);
