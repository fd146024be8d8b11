//! Matching a key against the name of a setting, in which each `*` stands for a label of the operator's choice.

/// If `key` fits `name`, the text that each `*` covers. An earlier `*` takes as little as it can.
pub fn labels<'a>(name: &str, key: &'a str) -> Option<Vec<&'a str>> {
    let Some((prefix, rest_of_name)) = name.split_once('*') else { return (name == key).then(Vec::new) };
    let rest = key.strip_prefix(prefix)?;
    if rest_of_name.is_empty() {
        return Some(vec![rest]);
    }
    rest.char_indices().skip(1).find_map(|(end, _)| {
        let later = labels(rest_of_name, &rest[end..])?;
        Some([vec![&rest[..end]], later].concat())
    })
}

pub fn fits(name: &str, key: &str) -> bool {
    labels(name, key).is_some()
}
