"""The question that the peers are asked."""


def statement(task: str) -> str:
    return (
        "The above video shows a robot manipulation trajectory that completes the following task: "
        f"{task}. Decide whether the above statement is True or not. The answer is:"
    )
