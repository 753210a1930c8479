"""Finds, under the interpreter, the accesses whose order a GPU would not keep.

Programs of a launch run in any order, and so do a program's threads between two barriers. So an
address that is stored must be touched by no other program, and by no other access of the same
program until a barrier. This is stricter than need be: it ignores which thread has which element.
"""

from tests.gpu.interpreter import Observer


class RaceError(AssertionError):
    pass


class Accesses:
    def __init__(self):
        self.loaded, self.stored = set(), set()

    def add(self, addresses, is_store):
        (self.stored if is_store else self.loaded).update(addresses)

    def take(self, other):
        self.loaded |= other.loaded
        self.stored |= other.stored

    def conflict(self, addresses, is_store):
        return not self.stored.isdisjoint(addresses) or (
            is_store and not self.loaded.isdisjoint(addresses)
        )


class RaceDetector(Observer):
    def launch(self, name):
        self.name, self.program = name, None
        self.other_programs, self.this_program, self.since_barrier = (Accesses() for _ in range(3))

    def barrier(self):
        self.since_barrier = Accesses()

    def access(self, program, addresses, item_size, is_store):
        if program != self.program:
            self.other_programs.take(self.this_program)
            self.program, self.this_program, self.since_barrier = program, Accesses(), Accesses()
        distinct = set(addresses.tolist())
        if self.other_programs.conflict(distinct, is_store):
            raise RaceError(f"{self.name}: a race between programs")
        repeated = is_store and len(distinct) < len(addresses)
        if repeated or self.since_barrier.conflict(distinct, is_store):
            raise RaceError(f"{self.name}: a race between threads")
        self.this_program.add(distinct, is_store)
        self.since_barrier.add(distinct, is_store)
