//! The command line, and how its flags override a config file.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use awr_core::{Device, PrecisionPolicy};
use awr_reward::Weighting;
use awr_run::{
    Config, Options, Run,
    ids::{Episodes, Ids, Shard},
};
use clap::{Args, Parser, Subcommand, builder::PossibleValuesParser};

use crate::{compare, eval, serve::Address, terminal::Terminal};

const EXAMPLES: &str = "\
Examples:
  awr run my-dataset --config demo         a first look, in minutes
  awr annotate me/pick-cube                which episodes look bad?
  awr review me/pick-cube                  watch them, and mark those that failed
  awr train me/pick-cube                   train, with your marks
  awr export me/pick-cube --to cleaned     a cleaned dataset, for any other tool
  awr run me/pick-cube me/pick-cube-2      with a second recording as well
  awr eval me/pick-cube --failed 3,17      can the rewards be trusted?
  awr score take.mp4 --task \"Stack the cups\"
  awr serve runs/pick-cube/policies/calibrated";

/// Better robot policies from imperfect demonstrations.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Annotate a dataset, then train on it
    Run {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        annotating: Annotating,
        #[command(flatten)]
        training: Training,
    },
    /// Score the progress of every episode with a vision-language model
    Annotate {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        annotating: Annotating,
    },
    /// Train one policy per weighting, from the same start and the same batches
    Train {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        training: Training,
    },
    /// Watch the episodes in a browser, the doubtful ones first, and mark each as succeeded or failed
    Review {
        #[command(flatten)]
        target: Target,
        /// On this machine alone; 0 takes any free port
        #[arg(long, default_value_t = 0)]
        port: u16,
        #[command(flatten)]
        common: Common,
    },
    /// Write a LeRobot dataset without the failed episodes and the idle frames, with awr's weights beside it
    Export {
        #[command(flatten)]
        target: Target,
        /// A new folder
        #[arg(long, value_name = "DIR")]
        to: PathBuf,
        /// The id that LeRobot will know it by [default: local/<the folder's name>]
        #[arg(long, value_name = "OWNER/NAME")]
        repo_id: Option<String>,
        #[command(flatten)]
        common: Common,
    },
    /// Measure how good the rewards are: the paper's experiments and baselines, with controls
    Eval {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        annotating: Annotating,
        #[command(flatten)]
        arguments: eval::Arguments,
    },
    /// Score the progress of one clip
    Score {
        /// An MP4 file or, with --follow, - for PPM images on stdin
        video: PathBuf,
        /// What the robot should be doing
        #[arg(long, value_name = "TEXT")]
        task: String,
        /// Print one JSON object; with --follow, one a line
        #[arg(long)]
        json: bool,
        /// Score frames as they arrive, two a second, each from the past alone
        #[arg(long, conflicts_with = "prefixes")]
        follow: bool,
        /// The frames a second that arrive on stdin [default: 2]
        #[arg(long, value_name = "X", requires = "follow")]
        fps: Option<f64>,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        scoring: Scoring,
    },
    /// Answer observations with action chunks, over openpi's websocket protocol
    Serve {
        /// A policy's folder, such as runs/NAME/policies/calibrated
        policy: String,
        #[command(flatten)]
        address: Address,
        #[command(flatten)]
        common: Common,
    },
    /// Tell which policy won from a sheet of trials, or write a blank sheet
    Compare(compare::Arguments),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Common {
    /// A TOML file, or a built-in preset: demo, so100, paper
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// cpu, gpu (of any maker), cuda, cuda:N, or cuda:0,1 to train on several GPUs [default: cpu]
    #[arg(long)]
    device: Option<Device>,
    /// f32, bf16, int16, mixed or int8 [default: the fastest here that stays close to f32]
    #[arg(long)]
    precision: Option<PrecisionPolicy>,
}

#[derive(Args)]
pub struct Target {
    /// A LeRobot dataset: a folder or a Hub id. Several are used as one, and their episodes are NAME:3
    #[arg(required = true, value_name = "DATASET")]
    datasets: Vec<String>,
    /// Where results go [default: runs/<first dataset's name>]. It remembers every setting and label
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace the scores and policies that were made with other settings
    #[arg(long)]
    overwrite: bool,
    /// Do only part I (from 0) of N of the scoring, or of filling the feature cache
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Use only these episodes, such as 0-9,12, or `all`
    #[arg(long, value_name = "LIST")]
    episodes: Option<Episodes>,
    /// Use this in place of the dataset's task text
    #[arg(long, value_name = "TEXT")]
    task: Option<String>,
    /// Go on without the episodes that cannot be read
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    skip_broken: Option<bool>,
    /// The columns that make up the state, where the dataset has several
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    state_columns: Option<Vec<String>>,
    /// Likewise for the action
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    action_columns: Option<Vec<String>>,
    /// How strongly progress is weighted [default: 2]
    #[arg(long, value_name = "X")]
    tau: Option<f64>,
    /// The largest weight [default: 2]
    #[arg(long, value_name = "X")]
    delta_max: Option<f64>,
    /// Episodes known to have failed, such as 3,17, or `none`. Without --succeeded, the others succeeded
    #[arg(long, value_name = "LIST")]
    failed: Option<Ids>,
    /// Episodes known to have succeeded
    #[arg(long, value_name = "LIST")]
    succeeded: Option<Ids>,
}

#[derive(Args)]
#[command(next_help_heading = "Scoring")]
pub struct Scoring {
    /// The vision-language model: a Hub id or a folder. Or a remote one, which is sent the frames:
    /// http://HOST:PORT/v1, openai:NAME or gemini:NAME
    #[arg(long, value_name = "ID|DIR|URL")]
    model: Option<String>,
    /// How many prefixes of each video to score [default: 15]
    #[arg(long, value_name = "K")]
    prefixes: Option<usize>,
    /// The most frames that the model sees [default: 15 for SmolVLM2 and remote models, else 128]
    #[arg(long, value_name = "N")]
    max_frames: Option<usize>,
    /// The side that frames are stretched to [default: the model's]
    #[arg(long, value_name = "PX")]
    image_size: Option<usize>,
}

#[derive(Args)]
pub struct Annotating {
    #[command(flatten)]
    scoring: Scoring,
    /// The camera to score [default: one that shows the scene]
    #[arg(long, value_name = "KEY")]
    camera: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Training")]
pub struct Training {
    /// [default: compact; smolvla on CUDA; that of --init]
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = PossibleValuesParser::new(awr_run::config::policy_names()))]
    policy: Option<String>,
    /// A policy to start from, or `none` [default: LeRobot's base of the policy]
    #[arg(long, value_name = "ID|DIR")]
    init: Option<String>,
    #[arg(long, value_name = "A,B", value_delimiter = ',', help = weightings_help())]
    arms: Option<Vec<Weighting>>,
    /// [default: 20000; 30000 for pi0; for compact, 6000, or from cameras 4000 and more for a long recording]
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// [default: 64; 32 for pi0; 128 for compact without cameras]
    #[arg(long, value_name = "N")]
    batch_size: Option<usize>,
    /// [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Take progress from this parquet file, as `lerobot-score` writes it, or `none`
    #[arg(long, value_name = "FILE")]
    progress: Option<PathBuf>,
}

fn weightings_help() -> String {
    let names = |weightings: &[Weighting]| Vec::from_iter(weightings.iter().map(|it| it.name)).join(", ");
    format!("The weightings to train, of {} [default: {}]", names(Weighting::ALL), names(&Weighting::DEFAULT))
}

impl Target {
    pub fn open(self, config: Option<Config>, flags: Config) -> Result<Run> {
        self.open_with(config, flags, false)
    }

    /// For a command that replaces nothing in the run folder.
    pub fn open_beside_others(self, config: Option<Config>, flags: Config) -> Result<Run> {
        ensure!(
            self.shard.is_none() && !self.overwrite,
            "--shard and --overwrite go with `awr annotate` or `awr train`"
        );
        self.open_with(config, flags, true)
    }

    fn open_with(self, config: Option<Config>, flags: Config, beside_others: bool) -> Result<Run> {
        let Self { datasets, out, overwrite, shard, .. } = self;
        let options = Options { config, flags, out, overwrite, shard, beside_others };
        Run::open(&datasets, options, Terminal::catching_signals()?)
    }
}

/// Copies the named flags to the same names in a table of the config.
macro_rules! set {
    ($table:expr, $flags:expr, $($name:ident),+) => {{
        $($table.$name = $flags.$name.clone();)+
    }};
}

impl Command {
    /// The config file, if one is named, and the flags.
    pub fn settings(&self) -> Result<(Option<Config>, Config)> {
        let (common, target, annotating, scoring, training) = match self {
            Self::Run { common, target, annotating, training } => {
                (common, Some(target), Some(annotating), Some(&annotating.scoring), Some(training))
            }
            Self::Annotate { common, target, annotating } | Self::Eval { common, target, annotating, .. } => {
                (common, Some(target), Some(annotating), Some(&annotating.scoring), None)
            }
            Self::Train { common, target, training } => (common, Some(target), None, None, Some(training)),
            Self::Review { common, target, .. } | Self::Export { common, target, .. } => {
                (common, Some(target), None, None, None)
            }
            Self::Score { common, scoring, .. } => (common, None, None, Some(scoring), None),
            Self::Serve { common, .. } => (common, None, None, None, None),
            Self::Compare(_) | Self::Completions { .. } => return Ok((None, Config::default())),
        };
        let mut config = Config::default();
        set!(config, common, device, precision);
        if let Some(target) = target {
            set!(
                config.dataset,
                target,
                episodes,
                task,
                failed,
                succeeded,
                skip_broken,
                state_columns,
                action_columns
            );
            set!(config.weights, target, tau, delta_max);
        }
        if let Some(annotating) = annotating {
            set!(config.annotate, annotating, camera);
        }
        if let Some(scoring) = scoring {
            set!(config.annotate, scoring, model, prefixes, max_frames, image_size);
        }
        if let Some(training) = training {
            set!(config.train, training, policy, init, arms, steps, batch_size, seed, progress);
        }
        if let Self::Score { task, .. } = self {
            ensure!(!task.trim().is_empty(), "--task is empty; say what the robot should be doing");
        }
        Ok((common.config.as_deref().map(Config::read).transpose()?, config))
    }
}
