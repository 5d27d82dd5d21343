//! The name of a model or a dataset on the Hub: `owner/name[/subfolder][@revision]`.

pub(crate) struct Reference<'a> {
    /// `owner/name`
    pub id: &'a str,
    /// Empty for the whole repository.
    pub subfolder: &'a str,
    pub revision: Option<&'a str>,
}

impl<'a> Reference<'a> {
    /// Every part is safe to use in a path.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (path, revision) = text.split_once('@').map_or((text, None), |(path, rest)| (path, Some(rest)));
        let is_name = |part: &str| {
            part.starts_with(|c: char| c.is_alphanumeric() || c == '_') && !part.contains(['\\', ':'])
        };
        let (owner, rest) = path.split_once('/')?;
        let (name, subfolder) = rest.split_once('/').unwrap_or((rest, ""));
        let id = &path[..owner.len() + 1 + name.len()];
        let is_valid = id.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
            && [path].into_iter().chain(revision).flat_map(|text| text.split('/')).all(is_name);
        is_valid.then_some(Self { id, subfolder, revision })
    }
}
