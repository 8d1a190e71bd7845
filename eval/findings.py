"""The crossover's conditions, and their findings. One is made only where the intervals support it."""

from zendo_rl.eval.score import Summary

CONDITIONS = {
    "own": "its own games",
    "own_first": "its own games, first submission only",
    "ideal": "its evidence, ideal player submits",
    "random": "as many random scenes, ideal player submits",
    "scientist": "scientist's evidence, it submits",
    "shuffled": "the same, shuffled",
    "bayes": "bayes's evidence, it submits",
    "seeds": "seeds alone, it submits",
    "seed_only": "seeds alone, ideal player submits",
}
COLUMNS = tuple(name for name in CONDITIONS if name != "own_first")  # those that a table of text has room for

GOOD, POOR, LARGE_GAP = 0.7, 0.5, 0.1


def crossover_findings(conditions: dict[str, Summary], gap: Summary | None = None) -> list[str]:
    """`gap` is the win rate on trained classes less that on unseen ones."""
    if any(condition["ci"] is None for condition in conditions.values()):
        return ["too many games are unfinished to tell"]
    low = {name: condition["ci"][0] for name, condition in conditions.items()}
    high = {name: condition["ci"][1] for name, condition in conditions.items()}
    findings = []
    if gap and gap["ci"] and gap["ci"][0] > LARGE_GAP:
        findings.append("memorises: it wins far more on the classes it was trained on")
    if high["ideal"] < POOR:
        findings.append("commits on too little evidence")
    elif low["ideal"] > GOOD:
        beats_chance = low["ideal"] > high["random"]
        findings.append("experiments well" if beats_chance else "no measured gain over random experiments")
    if high["own_first"] < low["ideal"] - LARGE_GAP:
        findings.append("names rules badly")
    if low["own_first"] > max(high["seeds"], high["seed_only"]):
        findings.append("wins by experiment, beyond what a prior buys")
    elif low["seeds"] > 0.02:
        findings.append("no measured gain over guessing from its prior")
    if max(high["shuffled"], high["bayes"]) < low["scientist"] - LARGE_GAP:
        findings.append("reads evidence only in the scientist's order")
    return findings or ["no finding is clear of the intervals"]
