"""The structures that Python allocates and the compiled loops work on."""

from typing import NamedTuple

from streamstep_kernel.memory import Buffer, Bytes, Ints, Positions

# The effect of a character on a token: see `TokenizerTables.kinds`.
JOINS, SEPARATES, STANDS_ALONE = 0, 1, 2
BYTE_RANGES = 5
# Tokens are found, hashed and counted about this many at a time, which fits the L1 cache.
BATCH = 512
SLOT_INTS = 4
DRAIN_BYTES = 1 << 18
FRAME_HEADER = 8
MAX_COUNT_DIGITS = 18


class TokenizerTables(NamedTuple):
    """Where text is split into tokens. The word rule fills this in; the kernel knows no words."""

    firsts: int  # a byte for each range of bytes that stay inside a token
    lasts: int
    shift: int  # is added to the bytes of the first range, to fold their case
    kinds: Bytes  # for each three-byte character; all others join
    first_lead: int  # only characters that start with these bytes are looked up in `kinds`
    last_lead: int
    first_alone: int  # every character that starts with these bytes stands alone
    last_alone: int
    first_special: int  # a token with an ASCII byte in this range needs the word rule
    last_special: int
    stop_sizes: Positions  # by first and last byte: a bit for each stop word's size, modulo 31


class Alphabet(NamedTuple):
    """What the word rule makes of each character up to U+FFFF, filled on demand."""

    spellings: Positions  # the new UTF-8 bytes, as many as the old; or one of the values below
    unknown: Positions  # the characters to look up next, which end at a 0


UNKNOWN, NEEDS_RULE = 0, 1


class Tokens(NamedTuple):
    """One batch of tokens: where they lie, and their hashed keys."""

    starts: Positions
    ends: Positions
    keys: Ints  # the head and tail of each
    homes: Positions  # the number of the slot where its lookup starts


class Table(NamedTuple):
    """A hash table from bytes to an integer, with open addressing."""

    slots: Ints
    arena: Buffer  # the keys that are too long for a slot
    keys: Ints  # keys[0] slots are in use
    seed: int  # Both are random, so that no input can be built to collide.
    other_seed: int


class Drained(NamedTuple):
    """About DRAIN_BYTES of a table's tokens, with their counts."""

    lines: Buffer  # count lines of the tokens that the kernel could normalize
    raw: Buffer  # the tokens that need the word rule, one on a line
    raw_counts: Ints
    words: Ints  # words[0] is the sum of all counts that were written


# A stream of ids stands for a text. Each word has an id from FIRST_WORD on.
LINE_END, DOCUMENT_END, STOP_WORD, FIRST_WORD = 1, 2, 3, 4
# A token that the word rule has to read stands as EXPANSION plus its number.
EXPANSION = 1 << 30
# A stream starts with this many ids of the text before it, where its first n-grams begin.
HISTORY = 32
ONE_COUNT = 1 << 32  # where a count or a weight shares an integer with an id


class Words(NamedTuple):
    """The ids of words, phrases and group names. Each ends with a space, or a name with a tab."""

    table: Table  # from a token, or one of those, to its last entry in a Listing << 32 | its id
    text: Buffer  # each one's id in four bytes, and then its text
    extents: Ints  # by id: size << 32 | position in `text`
    next_id: Ints  # in next_id[0]
    single: Tokens  # for looking up one word


class Expansions(NamedTuple):
    """The ids that the word rule made of each token that it read. There may be none, or many."""

    ids: Positions  # those of each token, followed by LINE_END
    starts: Positions  # by the token's number
    next_number: Ints  # in next_number[0]


class Names(NamedTuple):
    """A list of phrases or group names, each of which gets an id when it is first used."""

    text: Buffer
    extents: Ints  # size << 32 | position in `text`
    ids: Positions  # 0 until then


class Listing(NamedTuple):
    """The tokens of a chunk, before they are expanded: weight << 32 | id for each.

    If it `folds`, a token's repeats within a document only add to the weight of its first entry.
    """

    entries: Ints
    before: Ints  # before[0] entries were in earlier chunks
    folds: bool


class Stream(NamedTuple):
    """The ids of a chunk, as the table of keys reads them."""

    ids: Positions
    groups: Positions  # an id for each document, or zeros if keys have no group
    weights: Positions  # how often each id counts. If this is empty, each counts once.


class KeyTable(NamedTuple):
    """A hash table that counts keys made of ids: perhaps a group, and then `ngram` words.

    A slot is `len(masks)` integers that hold two ids each. The upper half of the last is the count.
    When documents are counted, its lower half is the last document that held the key.
    A key of one id needs no hash: the id is the number of its slot.
    """

    slots: Ints  # with capacity after the last slot, for the sort
    capacity: int  # how many slots may hold a key
    masks: Ints  # the bits of each integer that hold words
    ngram: int
    grouped: bool
    document_mask: int  # 0 when occurrences are counted
    state: Ints  # indexed by the names below
    seed: int
    other_seed: int


# The slots in use; the words since the last break; the document's number; its index in the chunk.
KEYS, RUN_LENGTH, DOCUMENT, DOCUMENT_IN_CHUNK, STATE_INTS = range(5)
KEY_LOOK_AHEAD = 32
MAX_DIGIT_BITS = 11


class WordOrder(NamedTuple):
    """The words in byte order."""

    ranks: Positions  # by id
    extents: Ints  # by rank


class KeyOrder(NamedTuple):
    """A key is sorted as the ranks of its parts, in `bits` bits each, with the first one highest.

    The last part has an order of its own, since "a" < "a\\1" although "a b" > "a\\1 b".
    """

    inner: WordOrder
    last: WordOrder
    bits: int


class PhraseTrie(NamedTuple):
    """An Aho-Corasick automaton over word ids.

    Node 0 is the root, and the node of a first word is that word's id. The deeper nodes follow,
    as a hash table from a parent and a word.
    """

    nodes: Positions  # NODE_FIELDS for each
    words: int  # ids from here on are in no phrase
    pairs: Bytes  # a bit for each pair of words that are neighbours in a phrase, by its hash
    shorter: Positions  # by phrase: the longest other phrase that it ends with, or 0
    seed: int
    other_seed: int


# MATCH is the longest phrase that ends at the node, or 0. Phrases are numbered from FIRST_WORD.
PARENT, WORD, FALLBACK, MATCH, NODE_FIELDS = range(5)


class NgramSet(NamedTuple):
    """A hash set of n-grams. Each slot is the top half of a hash, and 1 + an index into `ids`."""

    ids: Positions  # the phrases, each followed by LINE_END
    ngram: int
    slots: Ints
    filter: Ints  # Two bits for each n-gram. It avoids most lookups, and decides no match.
    multiplier: int  # of the polynomial hash; random and odd
    power: int  # multiplier ** ngram


class LineFormat(NamedTuple):
    """A line's key ends at the separator that follows `key_fields` fields."""

    separator: Bytes
    key_fields: int


class KeyFields(NamedTuple):
    """Hadoop's `-k` options, each as SPEC_INTS integers in the order below."""

    separator: Bytes
    specs: Ints


FIRST_FIELD, FIRST_CHAR, LAST_FIELD, LAST_CHAR, NUMERIC, REVERSE, SPEC_INTS = range(7)

BLOCK_INTS = 9  # for each block in a merge of count lines: its start, its end, and the merge's own
