//! One task, typed in several ways.

use std::collections::HashMap;

/// For each of `tasks`, the first that differs from it only in letter case, punctuation, articles or one typo.
pub fn first_spellings<'a>(tasks: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let (mut known, mut by_length) = (HashMap::new(), HashMap::<_, Vec<(Vec<String>, &str)>>::new());
    let mut first = |task: &'a str| {
        let own = words(task);
        let earlier = by_length.entry(own.len()).or_default();
        earlier.iter().find(|(other, _)| are_alike(&own, other)).map(|(_, first)| *first).unwrap_or_else(
            || {
                earlier.push((own, task));
                task
            },
        )
    };
    tasks.into_iter().map(|task| *known.entry(task).or_insert_with(|| first(task))).collect()
}

fn words(task: &str) -> Vec<String> {
    let task = task.to_lowercase();
    let words =
        Vec::from_iter(task.split(|letter: char| !letter.is_alphanumeric()).filter(|it| !it.is_empty()));
    // The "A" of "bin A" is a name.
    let is_article =
        |&(at, word): &(usize, &&str)| *word == "the" || ["a", "an"].contains(word) && at + 1 < words.len();
    words.iter().enumerate().filter(|word| !is_article(word)).map(|(_, word)| word.to_string()).collect()
}

/// One letter for another is too often another word (cube, tube; block, black), and so is a short one.
fn are_alike(a: &[String], b: &[String]) -> bool {
    let is_typo = |(a, b): (&String, &String)| {
        let is_word = |word: &String| word.chars().count() >= 4 && word.chars().all(char::is_alphabetic);
        is_word(a) && is_word(b) && strsim::osa_distance(a, b) == 1 && strsim::hamming(a, b) != Ok(1)
    };
    let mut differences = a.iter().zip(b).filter(|(a, b)| a != b);
    differences.next().is_none_or(is_typo) && differences.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::first_spellings;

    #[test]
    fn spellings_are_joined_and_tasks_are_not() {
        let task = "Put the colour cube in bin 1";
        for same in [
            "put colour cube in bin 1.",
            " PUT  a colour-cube in the bin 1",
            "Put the color cube in bin 1",
            "Put the colour cueb in bin 1",
        ] {
            assert_eq!(first_spellings([task, same, task]), [task; 3]);
        }
        for other in [
            "Put the colour tube in bin 1",
            "Put the colour cube in bin 2",
            "Put the colour cube on bin 1",
            "Put the colour cube in bin 11",
        ] {
            assert_eq!(first_spellings([task, other]), [task, other]);
        }
        assert_eq!(first_spellings(["Go to bin A", "Go to bin"]), ["Go to bin A", "Go to bin"]);
    }
}
