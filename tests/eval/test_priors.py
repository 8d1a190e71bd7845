from pathlib import Path

import pytest
from support import cli, cli_error, cli_json, lines

from zendo_rl.files import CONFIGS
from zendo_rl.game.prior_files import load_prior
from zendo_rl.game.public_families import with_public_families
from zendo_rl.game.world import BASE_WORLD

RULES = "(exists x0 (= (color x0) RED))\n(even (count x0 true))\n"
WORLD = (
    "attributes: {color: [RED, PINK], shape: [CONE], size: [SMALL, LARGE], orientation: [UP, "
    "DOWN]}\nmax_pieces: 3\n"
)


@pytest.mark.parametrize("path", sorted((CONFIGS / "priors").iterdir()), ids=lambda path: path.stem)
def test_shipped_priors_can_be_won(path):
    cli("collect", "--player", "bayes", "--prior", path.stem, "--first", 4, "--out", "run.jsonl")
    assert cli_json("score", "run.jsonl", "--verify")["headline"]["estimate"] == 1


def test_selections():
    assert len(load_prior("withheld-final", with_sealed=True).classes) == 2 * 53 + 3 * 102
    assert all(cls.split != "sealed" and "YELLOW" in cls.rule for cls in load_prior("unseen-value").classes)
    assert {cls.split for cls in load_prior("compositions").classes} == {"held-out"}
    sample = [cls.family for cls in load_prior("shifted").weighted_sample()]
    assert sample.count("count=2-2-or") > 5 * sample.count("exists-2-and")


def test_half_the_belief_goes_to_the_evaluated_prior():
    own = load_prior("compositions")
    mixed = with_public_families(own)
    assert len(mixed.catalogue(BASE_WORLD).classes) == 1765 + len(own.classes)
    assert sum(w for cls, w in zip(mixed.classes, mixed.weights) if cls in own.classes) == pytest.approx(
        sum(mixed.weights) / 2
    )


def test_files_as_people_save_them_give_the_same_games():
    for folder, rules, world in [
        ("clean", RULES, WORLD),
        (
            "messy",
            f"\ufeff# mine\n\n{RULES.lower().replace(' (', '  (')}  (EVEN (count p true)) # again\n",
            f"\ufeff# mine\n\n{WORLD.lower()}",
        ),
    ]:
        Path(folder).mkdir()
        newline = "\r\n" if folder == "messy" else "\n"
        Path(folder, "mine.txt").write_text(rules, "utf-8", newline=newline)
        Path(folder, "world.yaml").write_text(world, "utf-8", newline=newline)
        cli(
            "collect",
            "--player",
            "scientist",
            "--prior",
            f"{folder}/mine.txt",
            "--world",
            f"{folder}/world.yaml",
            "--out",
            f"{folder}.jsonl",
        )
    assert lines("clean.jsonl") == lines("messy.jsonl")
    assert [game["outcome"] for game in lines("clean.jsonl")[1:]] == ["win"] * 4
    assert cli_json("diagnose", "clean.jsonl")["all"]["alive_at_first"] == 1


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("p.txt", f"{RULES}\n(forall x (= (size x) (size x)))", "p.txt, line 4: the rule is constant"),
        ("p.txt", f"# a\n{RULES}(exists x", "p.txt, line 4: a closing bracket"),
        ("p.txt", "# nothing", "holds no rule"),
        (
            "p.yaml",
            "rules:\n  - (odd (count x true))\n  - (exists x true)\n",
            "p.yaml, line 3: the rule is constant",
        ),
        ("p.yaml", "famlies: [a]", "unknown key famlies"),
        ("p.yaml", "families: [exists-9-or]", "unknown family exists-9-or"),
        ("p.yaml", "families: [more]\nfamilies: [same]", "line 2: families is given twice"),
        (
            "p.yaml",
            f"world: {{{WORLD.replace('3', '900').replace(chr(10), ',')}}}\nrules: ['(odd (count x true))']",
            "limit is 2,000,000",
        ),
    ],
)
def test_a_bad_prior_is_named_with_its_line(name, content, cause):
    Path(name).write_text(content)
    assert cause in cli_error("rules", "--prior", name)


def test_sealed_classes_are_not_in_shipped_priors_and_are_logged_from_any_other():
    sealed = [cls for cls in load_prior("literature", with_sealed=True).classes if cls.split == "sealed"]
    assert sealed and not set(sealed) & set(load_prior("literature").classes)
    Path("mine.txt").write_text(sealed[0].rule)
    cli("collect", "--player", "hasty", "--prior", "mine.txt", "--out", "run.jsonl")
    assert len(lines("runs/sealed-log.jsonl")) == 1


def test_checks_know_nothing_of_a_held_out_prior():
    Path("mine.txt").write_text("(even (count x0 true))")
    cli("collect", "--player", "bayes", "--prior", "mine.txt", "--check", "show", "--out", "run.jsonl")
    cli("score", "run.jsonl", "--verify")
    assert [game["turns"][-1]["notice"] for game in lines("run.jsonl")[1:]] == ["0 fit"] * 2
