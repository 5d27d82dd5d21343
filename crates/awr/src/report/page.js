// The page, put together.

const { name, annotated, training, evaluation } = page;
const sections = [
  summarySection(),
  annotated && episodesSection(annotated),
  annotated?.distributions.length > 0 && weightsSection(annotated),
  training && trainingSection(training),
  annotated?.signal && signalSection(annotated),
  evaluation && evaluationSection(evaluation),
].filter(Boolean);
const link = ({ id, firstChild }) => element("a", { href: `#${id}` }, firstChild.textContent);
document.title = `${name}: awr report`;
fill(document.body, {}, [
  element(
    "header",
    {},
    element("h1", {}, name),
    annotated && element("span", { class: "faint" }, annotated.model),
    element("nav", {}, sections.map(link)),
  ),
  sections,
]);
