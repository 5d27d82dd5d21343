// The figures behind the summary.

function signalSection({ signal, verdict, caveats }) {
  const row = ({ video, voc, success_score, beaten }, i) => [
    video,
    voc.toFixed(2),
    success_score.toFixed(2),
    i ? `in ${beaten} of ${signal.episodes}` : "",
  ];
  return element(
    "section",
    { id: "signal" },
    element("h2", {}, "Signal check"),
    paragraphs([verdict, ...caveats]),
    table(["Video", "VOC", "Final log p(True)", "Real ends 0.5 higher"], signal.videos.map(row)),
    element("p", { class: "faint" }, "VOC is how steadily a score rises with time, from -1 to 1."),
  );
}

function weightsSection({ distributions }) {
  const histogram = ({ weighting, effective_sample_size, largest, shares }) => {
    const top = Math.max(...shares);
    return chart(
      `${weighting}: effective sample size ${effective_sample_size.toFixed(2)}`,
      `${(100 * top).toFixed(0)}% of frames`,
      shares.map((share, i) => bar(weighting, i / shares.length, (i + 0.85) / shares.length, share / top)),
      `weight ${largest.toFixed(1)}`,
    );
  };
  return element(
    "section",
    { id: "weights" },
    element("h2", {}, "Weights"),
    element("p", { class: "faint" }, "A frame's weight is how much training learns from it; bc gives each 1. The effective sample size is the share of the frames that a weighting in effect keeps."),
    element("div", { class: "charts" }, distributions.map(histogram)),
  );
}

function trainingSection({ arms: weightings, train, held_out }) {
  const steps = Math.max(1, ...[...train, ...held_out].map(({ step }) => step));
  function curves(caption, points, key, level) {
    const top = Math.max(1e-9, level ?? 0, ...points.flatMap((point) => point[key]));
    // A round cap makes a single point visible.
    const of = (i) => {
      const own = points.filter((point) => Number.isFinite(point[key][i]));
      return [...own.slice(0, 1), ...own].map((point) => [point.step / steps, point[key][i] / top]);
    };
    const lines = weightings.map((weighting, i) => line(weighting, of(i), { "stroke-linecap": "round" }));
    if (level) lines.push(line("faint", [[0, level / top], [1, level / top]], { "stroke-dasharray": "4 4" }));
    return chart(caption, top.toPrecision(2), lines, `step ${steps}`);
  }
  const last = held_out.at(-1);
  const finalError = (i) => {
    const point = held_out.findLast(({ errors }) => Number.isFinite(errors[i]));
    return point ? `: final error ${point.errors[i].toFixed(3)}` : "";
  };
  return element(
    "section",
    { id: "training" },
    element("h2", {}, "Training"),
    element("p", { class: "faint" }, "A policy that has learned ends well below the dashed line. Only trials can tell which is better."),
    legend(weightings.map((weighting, i) => [weighting, weighting + finalError(i)])),
    element(
      "div",
      { class: "charts" },
      train.length && curves("Weighted loss", train, "loss"),
      last && curves("Action error (dashed: the mean action's)", held_out, "errors", last.mean_action_error),
    ),
  );
}

function evaluationSection({ model, episodes, methods, notes }) {
  const figure = (estimate) => {
    if (!estimate) return "-";
    const interval = `${estimate.low?.toFixed(2)} to ${estimate.high?.toFixed(2)}`;
    return [estimate.value.toFixed(2), estimate.low !== null && element("small", {}, interval)];
  };
  const row = ({ method, voc, success_auc, stage_error }) => [
    method,
    ...[voc.real, voc.frozen, voc.reversed, voc.wrong_instruction, success_auc, stage_error].map(figure),
  ];
  const about = `${counted(episodes, "episode")}, ${model}, 95% bootstrap intervals.`;
  return element(
    "section",
    { id: "evaluation" },
    element("h2", {}, "Evaluation"),
    element("p", { class: "faint" }, `${about} A VOC means something only where it is above its controls.`),
    table(["Method", "VOC", "Frozen", "Reversed", "Wrong instruction", "Success AUC", "Stage error"], methods.map(row)),
    notes.map((note) => element("p", { class: "faint" }, note)),
  );
}
