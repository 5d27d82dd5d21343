// What the page comes to, in plain words.

function copyable(label, text) {
  const code = element("pre", { tabindex: 0 }, text);
  async function onclick({ currentTarget }) {
    getSelection().selectAllChildren(code);
    const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    currentTarget.textContent = copied ? "Copied" : "Press Ctrl+C";
  }
  return element("div", { class: "copyable" }, code, element("button", { "aria-label": `Copy ${label}`, onclick }, "Copy"));
}

const paragraphs = (texts) => texts.filter(Boolean).map((text) => element("p", {}, text));
const details = (title, ...children) => element("details", {}, element("summary", {}, title), ...children);

function aboutRecording({ episodes, fps }) {
  const count = (wanted) => episodes.filter((episode) => marks.judge(episode).verdict === wanted).length;
  const sum = (of) => episodes.reduce((total, episode) => total + of(episode), 0);
  const paused = (100 * sum((it) => it.paused_seconds)) / sum((it) => it.frames / fps);
  const [first, more] = [page.findings.slice(0, 3), page.findings.slice(3)];
  return [
    ...paragraphs([
      `Of ${counted(episodes.length, "episode")}, ${count("failed")} seem to have failed, and awr is unsure of ${count("unsure")}. ` +
        `The arm stands still for ${paused.toFixed(0)}% of the time.`,
      ...(first.length ? first : ["The joints and the cameras show no fault."]),
    ]),
    more.length && details(`${more.length} more`, paragraphs(more)),
  ];
}

function aboutWeights({ notes, verdict }) {
  const weights =
    "The calibrated policy learns most from frames that bring the task forward, and little from pauses and retries. " +
    "A failed episode counts next to nothing, and an unsure one half or more. The bc policy learns from all alike, for comparison.";
  return [...paragraphs([weights]), details("What the model could tell", paragraphs([...notes, verdict]))];
}

function aboutTraining({ outcome, training }) {
  if (!outcome) return paragraphs([training ? "It has begun; its curves are below." : "Nothing is trained yet."]);
  const those = (wanted) => outcome.learned.filter(([, learned]) => learned === wanted).map(([name]) => name).join(", ");
  return paragraphs([
    those(true) && `These have learned to follow the recording: ${those(true)}. Only trials on the arm can tell which is best.`,
    those(false) && `These have not learned: ${those(false)}. They need more --steps, or more episodes.`,
    (outcome.is_stale || marks.changed) && "The episodes or their marks have changed since.",
  ]);
}

function nextSteps({ annotated, outcome }) {
  if (!annotated) return [...paragraphs(["To see which episodes look bad:"]), copyable("the command", `awr annotate ${page.target}`)];
  const isDoubtful = ({ verdict, settled }) => !settled && ["failed", "unsure"].includes(verdict);
  const doubtful = annotated.episodes.filter((episode) => isDoubtful(marks.judge(episode))).length;
  const isTrained = outcome && !outcome.is_stale && !marks.changed;
  // LeRobot takes one dataset at a time, so its lists are of the first.
  const list = (failed) => {
    const ids = marks.idsOf((_, episode) => (marks.judge(episode).verdict === "failed") === failed);
    return `[${ids.filter(Number.isInteger).join(", ")}]`;
  };
  return [
    ...paragraphs([doubtful && `Watch the ${counted(doubtful, "doubtful episode")} below, and mark each. awr judges those that you leave.`]),
    ...(doubtful && !page.served ? [...paragraphs(["For full video from every camera:"]), copyable("the review", marks.command("review"))] : []),
    ...(isTrained
      ? [details("Try the policies on the arm", element("pre", { tabindex: 0 }, outcome.instructions))]
      : [...paragraphs([doubtful ? "Then train:" : "Train:"]), copyable("the command", marks.command("train"))]),
    details(
      "Train elsewhere",
      copyable("the export", `${marks.command("export")} --to cleaned`),
      paragraphs(["Or, for LeRobot's own tools, the failed episodes and the others:"]),
      copyable("the failed", list(true)),
      copyable("the others", list(false)),
    ),
  ];
}

function summarySection() {
  const parts = element("div", { class: "parts" });
  const part = (title, children) => children && element("div", {}, element("h3", {}, title), children);
  function update() {
    const { annotated } = page;
    parts.replaceChildren();
    fill(parts, {}, [
      part("The recording", annotated && aboutRecording(annotated)),
      part("What awr did", annotated && aboutWeights(annotated)),
      part("Training", aboutTraining(page)),
      part("What to do next", nextSteps(page)),
    ]);
  }
  update();
  marks.addEventListener("change", update);
  return element("section", { id: "summary" }, element("h2", {}, "Summary"), parts);
}
