"""What a run found, in sentences computed from its summary."""

from typing import Any

from layerscope.analysis.claims import MIN_PASSAGES
from layerscope.analysis.summary import Summary
from layerscope.report.checks import check_sentences
from layerscope.report.pruning import roles_sentence
from layerscope.report.wording import count, listed, number, with_interval

VERDICTS = ("supported", "contradicted", "inconclusive")


def findings(summary: Summary) -> list[str]:
    sentences = [
        _convergence(summary),
        _layers(summary),
        _top_words(summary),
        _scores(summary),
        *map(roles_sentence, summary.get("pruning", {}).values()),
        *check_sentences(summary.get("checks", {})),
    ]
    return [sentence for sentence in sentences if sentence]


def verdicts(summary: Summary) -> list[str]:
    passages = summary["counts"]["passages"]
    if passages < MIN_PASSAGES:
        sentences = [f"A verdict needs {MIN_PASSAGES} passages, and the sample has {passages}."]
    else:
        sentences = []
    for verdict in VERDICTS:
        claims = [claim for claim in summary["claims"] if claim["verdict"] == verdict]
        if verdict == "inconclusive" and claims:
            noun = "claim" if len(claims) == 1 else "claims"
            sentences.append(
                f"Inconclusive: {noun} {listed([claim['claim'] for claim in claims])}."
            )
        elif claims:
            said = "; ".join(f"{claim['statement'].lower()} ({claim['claim']})" for claim in claims)
            sentences.append(f"{verdict.capitalize()}: {said}.")
    return sentences


def _convergence(summary: Summary) -> str:
    facts = summary["convergence"]
    if summary["run"]["recipe"]["method"] == "gradient-x-input":
        return (
            "These importances are gradient times input, not Integrated Gradients. Nothing was "
            "integrated, so a large completeness gap is to be expected."
        )
    gap = f"{100 * facts['tolerance']:g}% completeness gap"
    nodes = sum(facts["nodes"]["mean"]) / summary["layers"]
    if not facts["flagged"]:
        return (
            f"The integration converged: all {facts['integrals']:,} layer integrals are within "
            f"the {gap}, with {nodes:.1f} nodes on average."
        )
    return (
        f"The integration did not converge everywhere: {facts['flagged']:,} of "
        f"{facts['integrals']:,} layer integrals miss the {gap} and are flagged. "
        f"The largest gap is {max(facts['largest_gap']):.0%}."
    )


def _layers(summary: Summary) -> str:
    full, first = summary["divergence"]["full"], summary["plateau"]["first_layer"]
    if first is None:
        return ""
    last = summary["layers"] - 1
    cells = [(full["mean"][i][j] or 0, i, j) for i in range(last) for j in range(i + 1, last + 1)]
    bits, low, high = max(cells)
    chance = number(full["shuffled"]["mean"][low][high], 2)
    # A plateau is flat only beside the rest of its map, so its own spread is given.
    retained = summary["divergence"]["top2_retained"]["mean"]
    spread = max(cell or 0 for row in retained[first:] for cell in row[first:])
    plateau = (
        f"Layers {first} to {last} form a plateau: their top two {summary['analysis']['unit']} "
        f"differ by {spread:.2f} bits at most."
        if first < last
        else "No two top layers are alike enough to form a plateau."
    )
    return f"Layers {low} and {high} differ most: {bits:.2f} bits ({chance} by chance). {plateau}"


def _top_words(summary: Summary) -> str:
    early, late = summary["thirds"]["early"], summary["thirds"]["late"]
    if not summary["counts"]["averaged"] or not late:
        return ""

    def change(name: str) -> str:
        shares = summary["semantic"][name]["mean"]
        before, after = (sum(shares[i] for i in part) / len(part) for part in (early, late))
        return f"{name} words {before:.0f}% to {after:.0f}%"

    changes = listed([change(name) for name in summary["semantic"]])
    top = summary["analysis"]["top_words"]
    return f"Shares of the top {top} words, early layers to late: {changes}."


def _scores(summary: Summary) -> str:
    scores = summary["scores"]
    if "f1" not in scores:
        return "The data has no gold answers, so the model's answers are not scored."
    f1, em = (with_interval(scores["intervals"][name], 1) for name in ("f1", "em"))
    text = (
        f"The model scores F1 {f1} and exact match {em} on {count(scores['scored'], 'question')}."
    )
    if "original_answers_f1" in scores:
        text += f" Against the answers as written, F1 is {scores['original_answers_f1']:.1f}."
    return text


def cautions(summary: Summary) -> list[str]:
    """What a reader must know before trusting the numbers."""
    counts, notes = summary["counts"], []
    missing = counts["planned"] - counts["attributed"] - len(counts["skipped"])
    if missing > 0:
        notes.append(f"Unfinished: {count(missing, 'question')} to go. Run the study again.")
    if counts["damaged"]:
        notes.append(f"Damaged and left out: {listed(counts['damaged'])}. Run the study again.")
    reasons = [each["reason"] for each in counts["skipped"]]
    for reason in list(dict.fromkeys(reasons))[:5]:
        notes.append(f"{count(reasons.count(reason), 'question')} skipped: {reason}.")
    as_published = summary["analysis"]["preset"] == "as-published"
    if counts["abstained"]:
        where = "They stay in the averages" if as_published else "They are left out of the averages"
        notes.append(
            f"The model abstained on {counts['abstained']:,} of {counts['general']:,} questions. "
            f"{where}, and their best spans have a table of their own."
        )
    if changed := summary["scores"].get("changed_by_null_rule"):
        notes.append(
            f"Taking the greatest no-answer score over windows, as the report did, in place of the "
            f"least changes {count(changed, 'answer')}."
        )
    if not summary["run"]["data"]["english"]:
        notes.append(
            "The text is not English, so parts of speech, question types and quantifier questions "
            "are left out, query words include stop words, and only digits count as numbers."
        )
    if as_published:
        notes.append(
            f"Counted as the report's program did. Still different: {_mismatches(summary)}."
        )
    return notes


def _mismatches(summary: Summary) -> str:
    left = [
        "padding takes no importance",
        "a number such as 1,200 is one word",
        "the lists of stop words, number words and punctuation are ours",
        "an abstention is explained in its best window, not the first",
    ]
    if summary["analysis"]["tagger"] != "nltk":
        left.append("the tagger is not NLTK's")
    if summary["run"]["recipe_name"] != "report":
        left.append("the recipe is not the report's")
    return "; ".join(left)


def caveat(claim: dict[str, Any], summary: Summary) -> str:
    """Why a verdict may say less than it seems to."""
    controls, name = claim["controls"], claim["claim"]
    if name in ("6", "7") and not summary["run"]["data"]["english"]:
        return "Needs English questions."
    notes = []
    if claim["passages"] < MIN_PASSAGES:
        more = {"6": "--quantifier", "7": "--predictions"}.get(name, "-n")
        notes.append(f"A verdict needs {MIN_PASSAGES} passages; raise {more}.")
    if name == "1":
        notes.append("This holds almost by construction: layers of pure noise pass it too.")
    if "without_last_layer" in controls and claim["verdict"] == "supported":
        stays = controls["without_last_layer"]["verdict"] == "supported"
        notes.append(
            "The last layer gathers on the answer by construction; "
            f"without it the claim is {'still' if stays else 'not'} supported."
        )
        if controls.get("wrong_span", {}).get("verdict") == "supported":
            notes.append("A wrong span shows the trend too, so it belongs to the method.")
    if name == "7":
        notes.append("Numbers are short answers, and short answers tend to be confident.")
    return " ".join(notes)
