//! Lists of episodes as people type them, and the share of them that one machine of many takes.

use std::{collections::BTreeSet, fmt, str::FromStr};

use serde::{Deserialize, Deserializer, de::Error};

/// The most episodes that a list may name.
const LIMIT: usize = 1_000_000;

/// Ascending, without repeats.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ids(pub Vec<usize>);

impl FromStr for Ids {
    type Err = String;

    /// `0-9,12`, or a list as Python prints it.
    fn from_str(text: &str) -> Result<Self, String> {
        let list = text.trim().trim_start_matches('[').trim_end_matches(']').replace('\u{2013}', "-");
        let list = list.split('-').map(str::trim).collect::<Vec<_>>().join("-");
        let (mut ids, mut named) = (BTreeSet::new(), 0usize);
        for part in list.split([',', ';', ' ', '\n', '\r', '\t']).filter(|part| !part.is_empty()) {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (Ok(first), Ok(last)) = (first.parse::<usize>(), last.parse::<usize>()) else {
                return Err(format!("{part:?} is not an episode number or a range; write them as 0-9,12"));
            };
            let span = last.checked_sub(first).ok_or_else(|| format!("the range {part} runs backwards"))?;
            named = named.saturating_add(span).saturating_add(1);
            if named > LIMIT {
                return Err(format!("a list may name at most {LIMIT} episodes"));
            }
            ids.extend(first..=last);
        }
        Ok(Self(ids.into_iter().collect()))
    }
}

impl<'de> Deserialize<'de> for Ids {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected episodes, such as \"0-9,12\" or [3, 17]")]
        enum Written {
            Text(String),
            One(usize),
            List(BTreeSet<usize>),
        }
        match Written::deserialize(deserializer)? {
            Written::Text(text) => text.parse().map_err(D::Error::custom),
            Written::One(id) => Ok(Self(vec![id])),
            Written::List(ids) => Ok(Self(ids.into_iter().collect())),
        }
    }
}

impl FromIterator<usize> for Ids {
    fn from_iter<I: IntoIterator<Item = usize>>(ids: I) -> Self {
        Self(BTreeSet::from_iter(ids).into_iter().collect())
    }
}

impl fmt::Display for Ids {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let run = |ids: &[usize]| match ids {
            [first, .., last] => format!("{first}-{last}"),
            _ => ids[0].to_string(),
        };
        f.write_str(&self.0.chunk_by(|a, b| a + 1 == *b).map(run).collect::<Vec<_>>().join(","))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    /// Its share of `items`, or all of them.
    pub fn of<T: Copy>(shard: Option<Self>, items: &[T]) -> Vec<T> {
        let Self { index, count } = shard.unwrap_or(Self { index: 0, count: 1 });
        items.iter().copied().skip(index).step_by(count).collect()
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split_once('/').map(|(index, count)| (index.trim().parse(), count.trim().parse()));
        match parts {
            Some((Ok(index), Ok(count))) if index < count => Ok(Self { index, count }),
            _ => Err("write I/N with I from 0 to N-1, such as 0/4".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_list_agree() {
        for text in ["0-2,7", "7, 0 - 2", "[0, 1, 2, 7]", "0;1;2;7;", "0 1 2 2 007", "0\u{2013}2,7"] {
            assert_eq!(text.parse::<Ids>().unwrap().to_string(), "0-2,7", "{text}");
        }
    }

    #[test]
    fn bad_lists_name_their_fault() {
        for (text, fault) in
            [("3.5", "3.5"), ("9-2", "backwards"), ("-1", "-1"), ("0-99999999999", "at most")]
        {
            assert!(text.parse::<Ids>().unwrap_err().contains(fault), "{text}");
        }
    }
}
