"""Keeps rival processes alive side by side, so that they can be timed in turns."""

import json
import subprocess
import sys

KERNELSCOPE = [sys.executable, "-m", "kernelscope"]


class Rival:
    """A process that answers each JSON line with one."""

    def __init__(self, command):
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(self, *request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def close(self):
        self._process.communicate()


def serve(**handlers):
    """Be a Rival's process."""
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(handlers[name](*arguments)), flush=True)


def take_turns(rivals, request, rounds):
    """Give each rival's answers, asking them in an order that turns around every round."""
    answers = {rival: [] for rival in rivals}
    for turn in range(rounds):
        for rival in rivals[:: -1 if turn % 2 else 1]:
            answers[rival].append(rival.ask(*request))
    return list(answers.values())
