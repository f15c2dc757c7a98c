"""A stabiliser state U|0>, kept as U^dagger P U for X and Z on each qubit.

A gate then replaces a few rows by products of rows, and a measurement whose outcome is certain
reads one. A row is a power of i, then the words of an X mask, then those of a Z mask.
"""

from qjit_runtime.backends.letters import Sparse, X, Y, Z
from qjit_runtime.cliffords import FIELD
from qjit_runtime.kernel import Ptr, Struct, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k

SPARE_ROWS = 5
RANDOM = -1


def _parity(bits: int) -> int:
    return k.popcount(bits) & 1


class Tableau(Struct):
    rows: Ptr[int]  # X and Z of each qubit, and then some spare ones
    qubits: int
    words: int

    def size(self) -> int:
        return (2 * self.qubits + SPARE_ROWS) * (2 * self.words + 1)

    def row(self, number: int) -> Ptr[int]:
        return self.rows + number * (2 * self.words + 1)

    def spare(self, number: int) -> Ptr[int]:
        return self.row(2 * self.qubits + number)

    @inline
    def reset(self) -> None:
        k.clear(self.rows, self.size())
        for qubit in range(self.qubits):
            for side in (0, 1):
                self.row(2 * qubit + side)[1 + side * self.words + (qubit >> 6)] = 1 << (qubit & 63)

    @inline
    def multiply(self, total: Ptr[int], factor: Ptr[int], words: int) -> None:
        crossed = 0
        for i in range(1, words + 1):
            crossed ^= total[words + i] & factor[i]
            total[i], total[words + i] = total[i] ^ factor[i], total[words + i] ^ factor[words + i]
        total[0] += factor[0] + 2 * _parity(crossed)

    @inline
    def _apply(self, clifford: int, a: int, b: int, words: int) -> None:
        size = 2 * words + 1
        old = [self.rows + size * number for number in (2 * a, 2 * a + 1, 2 * b, 2 * b + 1)]
        new = [self.rows + size * (2 * self.qubits + j) for j in k.unroll(4)]
        fields = [clifford >> FIELD * j & (1 << FIELD) - 1 for j in k.unroll(4)]
        for j in k.unroll(4):
            if fields[j] != 1 << j:
                k.clear(new[j], size)
                new[j][0] = fields[j] >> 4
                for i in k.unroll(4):
                    if fields[j] >> i & 1:
                        self.multiply(new[j], old[i], words)
        for j in k.unroll(4):
            if fields[j] != 1 << j:
                k.copy(old[j], new[j], size)

    @attributes("noinline")
    @kernel
    def apply(self: "Tableau", clifford: int, a: int, b: int) -> None:
        if self.words == 1:  # with a constant there are no loops, which halves the time
            self._apply(clifford, a, b, 1)
        else:
            self._apply(clifford, a, b, self.words)

    def flip(self, qubit: int, pauli: int) -> None:
        self.row(2 * qubit)[0] += pauli & Z
        self.row(2 * qubit + 1)[0] += 2 * (pauli & X)

    @attributes("noinline")
    @kernel
    def row_of(self: "Tableau", word: Sparse) -> Ptr[int]:
        """That of a word without its sign, in a spare row."""
        total = self.spare(SPARE_ROWS - 1)
        k.clear(total, 2 * self.words + 1)
        for j in range(word.length):
            letter = word.letters[j]
            total[0] += int(letter.pauli == Y)
            for side in (0, 1):
                if letter.pauli >> side & 1:
                    self.multiply(total, self.row(2 * letter.wire + side), self.words)
        return total

    @inline
    def outcome(self, row: Ptr[int]) -> int:
        """0 or 1 if measuring a row's word is sure to give that, else `RANDOM`."""
        flips = 0
        for i in range(self.words):
            flips |= row[1 + i]
        return RANDOM if flips else row[0] >> 1 & 1

    @attributes("noinline")
    @kernel
    def collapse(self: "Tableau", measured: Ptr[int], outcome: int) -> None:
        """For a word whose outcome is random. Gates that leave |0> alone go before U, until the
        word flips one qubit; H and perhaps X on that qubit then make the outcome certain."""
        words, own, pivot = self.words, self.spare(0), 1
        k.copy(own, measured, 2 * words + 1)
        while own[pivot] == 0:
            pivot += 1
        shift, targets = k.trailing_zeros(own[pivot]), self.spare(1)
        k.copy(targets, own, words + 1)
        targets[pivot] ^= 1 << shift
        has_y = 0
        for i in range(1, words + 1):
            has_y ^= _parity(own[i] & own[words + i])
        is_wrong = (own[0] + 3 * has_y >> 1 ^ outcome) & 1
        for number in range(2 * self.qubits):
            row, crossed = self.row(number), 0
            x = row[pivot] >> shift & 1
            for i in range(1, words + 1):
                row[i], crossed = row[i] ^ targets[i] & -x, crossed ^ row[words + i] & targets[i]
            old = row[words + pivot] >> shift & 1
            z = old ^ _parity(crossed) ^ (x & has_y)
            row[0] += 3 * (x & has_y) + 2 * (x & (z ^ is_wrong))
            row[pivot] ^= (x ^ z) << shift
            row[words + pivot] ^= (old ^ x) << shift
