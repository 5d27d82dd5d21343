//! Lists of episodes as people type them, and the share of them that one machine of many takes.

use std::{collections::BTreeSet, fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// The most episodes that a list may name.
const LIMIT: usize = 1_000_000;
pub(crate) const SEPARATORS: [char; 6] = [',', ';', ' ', '\n', '\r', '\t'];

/// `3` is an episode of the first dataset, and `NAME:3` one of another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EpisodeId {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dataset: Option<String>,
    pub episode_index: usize,
}

impl From<usize> for EpisodeId {
    fn from(episode_index: usize) -> Self {
        Self { dataset: None, episode_index }
    }
}

impl fmt::Display for EpisodeId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&match &self.dataset {
            Some(dataset) => format!("{dataset}:{}", self.episode_index),
            None => self.episode_index.to_string(),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ids(pub BTreeSet<EpisodeId>);

impl FromStr for Ids {
    type Err = String;

    /// `0-9,12,NAME:3-5`, a list as Python prints it, or `none`.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut list = text.trim().trim_start_matches('[').trim_end_matches(']').replace('\u{2013}', "-");
        for sign in ["-", ":"] {
            list = list.split(sign).map(str::trim).collect::<Vec<_>>().join(sign);
        }
        let (mut ids, mut named) = (BTreeSet::new(), 0usize);
        for part in
            list.split(SEPARATORS).filter(|part| !part.is_empty() && !list.eq_ignore_ascii_case("none"))
        {
            let (dataset, range) =
                part.rsplit_once(':').map_or((None, part), |(name, range)| (Some(name), range));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (Ok(first), Ok(last)) = (first.parse::<usize>(), last.parse::<usize>()) else {
                return Err(format!("{part:?} is not an episode number or a range; write them as 0-9,12"));
            };
            let span = last.checked_sub(first).ok_or_else(|| format!("the range {part} runs backwards"))?;
            named = named.saturating_add(span).saturating_add(1);
            if named > LIMIT || dataset.is_some_and(|name| name.len() > 255) {
                return Err(format!("a list may name at most {LIMIT} episodes, and a name have 255 bytes"));
            }
            ids.extend(
                (first..=last)
                    .map(|episode_index| EpisodeId { dataset: dataset.map(Into::into), episode_index }),
            );
        }
        Ok(Self(ids))
    }
}

impl<T: Into<EpisodeId>> FromIterator<T> for Ids {
    fn from_iter<I: IntoIterator<Item = T>>(ids: I) -> Self {
        Self(ids.into_iter().map(Into::into).collect())
    }
}

impl fmt::Display for Ids {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let range = |ids: &[&EpisodeId]| match ids {
            [first, .., last] => format!("{first}-{}", last.episode_index),
            _ => ids[0].to_string(),
        };
        let ids = Vec::from_iter(&self.0);
        let ranges = ids.chunk_by(|a, b| a.dataset == b.dataset && a.episode_index + 1 == b.episode_index);
        f.write_str(&ranges.map(range).collect::<Vec<_>>().join(","))
    }
}

/// What `--episodes` takes.
#[derive(Clone, Debug, PartialEq)]
pub enum Episodes {
    All,
    Only(Ids),
}

impl FromStr for Episodes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("all") { Ok(Self::All) } else { text.parse().map(Self::Only) }
    }
}

impl fmt::Display for Episodes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Only(ids) => ids.fmt(f),
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected episodes, such as \"0-9,12\" or [3, 17]")]
enum Written {
    Text(String),
    Number(usize),
    List(Vec<Written>),
}

impl Written {
    fn text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Number(id) => id.to_string(),
            Self::List(parts) => Vec::from_iter(parts.into_iter().map(Self::text)).join(","),
        }
    }
}

macro_rules! stored_as_text {
    ($($list:ty),+) => {$(
        impl<'de> Deserialize<'de> for $list {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Written::deserialize(deserializer)?.text().parse().map_err(D::Error::custom)
            }
        }

        impl Serialize for $list {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )+};
}

stored_as_text!(Ids, Episodes);

#[derive(Clone, Copy, Debug)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    /// Its share of `items`, or all of them.
    pub fn of<T: Clone>(shard: Option<Self>, items: &[T]) -> Vec<T> {
        let Self { index, count } = shard.unwrap_or(Self { index: 0, count: 1 });
        items.iter().skip(index).step_by(count).cloned().collect()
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
    fn another_datasets_episodes_go_by_its_name() {
        let ids: Ids = "day-2:4 - 5, 3, day-2: 6,4".parse().unwrap();
        assert_eq!(ids.to_string(), "3-4,day-2:4-6");
        assert_eq!("None".parse(), Ok(Ids::default()));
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
