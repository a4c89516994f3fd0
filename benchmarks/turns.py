"""Keeps rival processes alive side by side, so that they can be timed in turns."""

import json
import os
import subprocess
import sys

KERNELSCOPE = [sys.executable, "-m", "kernelscope"]


class Rival:
    """A process that answers each JSON line with one."""

    def __init__(self, command, **environment):
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, text=True, env=os.environ | environment
        )

    def ask(self, *request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def close(self):
        self._process.communicate()


def serve(**handlers):
    """Be a Rival's process."""
    # What libraries print must not get among the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(handlers[name](*arguments)), file=answers, flush=True)


def in_turns(timers, rounds):
    """Give each timer's answers, calling them in an order that turns around every round."""
    answers = [[] for _ in timers]
    for turn in range(rounds):
        for timer, own in list(zip(timers, answers, strict=True))[:: -1 if turn % 2 else 1]:
            own.append(timer())
    return answers


def take_turns(rivals, request, rounds):
    """Ask the rivals the same, in turns."""
    return in_turns([lambda rival=rival: rival.ask(*request) for rival in rivals], rounds)
