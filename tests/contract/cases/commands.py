from shoal.tasks import commands
from tests.contract.case import Case

TARGETS = ["a", "a", "a b;touch oops", "$HOME", "*", "'", "{}", "", "naïve", "`id`"]


def check(result, targets, **steps):
    assert result["target"].tolist() == targets and result["ok"].all()
    assert result["stdout"].tolist() == [f"<in/{x}.txt>published {x}" for x in targets]


CASES = [
    Case(
        name="commands.run",
        inputs=lambda: {
            "build": "printf <%s> in/{}.txt",
            "targets": list(TARGETS),
            "warm_up": "false",
            "publish": ["printf", "published %s"],
        },
        build=commands.run,
        check=check,
        bad_inputs=lambda: [
            ({"build": "echo 'a"}, "No closing quotation"),
            ({"build": " "}, "build must be a command"),
            ({"publish": 3}, "publish must be a command"),
            ({"targets": "api"}, "targets must be a list"),
            ({"targets": [{"name": "api"}]}, "give each command as a function"),
            ({"targets": ["a\0b"]}, "null character"),
            ({"timeout": 0}, "timeout"),
            ({"retries": -1}, "retries"),
            ({"logs": f"{__file__}/logs"}, "is not a folder"),
        ],
        essence=lambda result: result.drop(columns="seconds"),
    )
]
