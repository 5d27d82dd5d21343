//! Generative Value Learning (arXiv 2411.04549): the model writes a percentage for each of some shuffled frames.

use anyhow::Result;
use awr_vlm::{PromptSegment, bare_task};
use rand::{SeedableRng, rngs::ChaCha8Rng, seq::SliceRandom};

use super::{
    summary::{Conversation, Reading},
    traces::Traces,
};
use crate::scoring::{Control, Sampled};

/// The frames are those that end TOPReward's prefixes. The first is the anchor at 0%, and is not scored.
pub fn ask(video: &mut Sampled, task: &str, seed: u64, episode: usize) -> Result<Traces> {
    let places: Vec<usize> = video.sampling.prefixes[1..].iter().map(|held| held - 1).collect();
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    random.set_stream(episode as u64);
    // The frame at each number of the prompt.
    let mut shuffled: Vec<usize> = (0..places.len()).collect();
    shuffled.shuffle(&mut random);

    let prompts = Control::ALL.map(|control| {
        let frames = video.video(control);
        let images: Vec<_> = shuffled.iter().map(|&i| frames[places[i]].image).collect();
        prompt(control.task(task), frames[0].image, &images)
    });
    let replies = video.clip.replies(&prompts, 32 + 16 * places.len())?;
    let unshuffled = |control: Control| {
        let mut curve = vec![0.; places.len()];
        for (&i, percent) in shuffled.iter().zip(parse(&replies[control as usize], places.len())?) {
            curve[i] = percent;
        }
        Some(curve)
    };
    let frame_index: Vec<_> = places.iter().map(|&place| video.sampling.frames[place]).collect();
    Ok(Traces {
        curves: Control::ALL.map(unshuffled),
        conversation: Some(Conversation {
            shuffled: shuffled.iter().map(|&i| frame_index[i]).collect(),
            replies,
        }),
        frame_index,
        ..Traces::default()
    })
}

/// GVL's progress is its percentage, and its success score is its VOC: a failure's frames are hard to order.
pub fn reading(traces: &Traces) -> Reading {
    let reading = traces.reading();
    Reading {
        progress: traces.curves[0]
            .as_ref()
            .map(|percents| percents.iter().map(|percent| percent / 100.).collect()),
        success_score: reading.curve(Control::Real).map(|curve| curve.voc()),
        ..reading
    }
}

fn prompt(task: &str, anchor: usize, images: &[usize]) -> Vec<PromptSegment> {
    let (task, count) = (bare_task(task), images.len());
    let mut parts = vec![
        PromptSegment::Text(format!(
            "You judge how far a robot has got with this task: {task}. Completion runs from 0%, not begun, to \
             100%, done. The numbered frames are shuffled, so judge each by what it shows.\nThe start, at 0%:"
        )),
        PromptSegment::Image(anchor),
    ];
    for (number, &image) in (1..).zip(images) {
        parts.extend([PromptSegment::Text(format!("\nFrame {number}:")), PromptSegment::Image(image)]);
    }
    parts.push(PromptSegment::Text(format!(
        "\nGive the completion of each of the {count} frames, a line each, in the form \"Frame 1: 40%\", and \
         nothing else."
    )));
    parts
}

/// The percentage of each of frames 1 to `count`, or `None` unless all have one from 0 to 100.
///
/// A frame's is the last on its own line, or on the first line after it that has any. If a reply comes back
/// to a frame, its later word stands.
fn parse(reply: &str, count: usize) -> Option<Vec<f32>> {
    let (mut percents, mut current) = (vec![None; count], None);
    for line in reply.lines().map(str::to_lowercase) {
        if let Some(rest) = line.trim_start_matches(|c: char| !c.is_alphabetic()).strip_prefix("frame") {
            let number = rest.trim_start_matches([' ', '#']).split(|c: char| !c.is_ascii_digit()).next();
            current = number.and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
        }
        if let Some((before, _)) = line.rsplit_once('%')
            && let Some(percent) = current.take().and_then(|i| percents.get_mut(i))
        {
            let mut pieces = before.trim_end().rsplit(|c: char| !c.is_ascii_digit() && !".,-".contains(c));
            *percent = pieces.next()?.parse().ok().filter(|percent| (0.0..=100.).contains(percent));
        }
    }
    percents.into_iter().collect::<Option<Vec<f32>>>().filter(|_| count > 0)
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn percentages_go_by_frame_number_whatever_else_is_said() {
        for reply in [
            "Frame 1: 12.5%\nFrame 2: 100%",
            "All start at 0%.\n- **Frame 2**: 100 %\n- **frame #1**: past the 5% of frame 2, so **12.5%**\nI am 90% sure.",
            "Frame 1: 80%\nOn second thoughts:\n1. Frame 1:\nThe arm reaches.\nCompletion: 12.5%\nFrame 2: 100%\nFrame 3: 1%",
        ] {
            assert_eq!(parse(reply, 2), Some(vec![12.5, 100.]), "{reply}");
        }
    }

    #[test]
    fn a_missing_or_impossible_percentage_spoils_the_reply() {
        for second in
            ["", "Frame 2: done", "Frame 2: 140%", "Frame 2: -5%", "Frame 2: 30-40%", "Frame 2: 1,5%", "50%"]
        {
            assert_eq!(parse(&format!("Frame 1: 10%\n{second}"), 2), None, "{second}");
        }
    }
}
