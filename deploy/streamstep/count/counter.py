"""Counts the words, n-grams or phrases of documents, on the kernel."""

from array import array
from collections import Counter
from collections.abc import Buffer, Callable, Iterable, Iterator, Sequence
from itertools import starmap
from typing import Any

from streamstep.count.chunks import MAX_TOKEN_BYTES, split_at_tokens, split_documents
from streamstep.count.errors import CountError
from streamstep.count.lines import format_line, join_lines
from streamstep.count.options import CountOptions
from streamstep.count.rule import TokenRule, create_rule
from streamstep.count.spill import DocumentSpill
lazy from streamstep import readers
lazy from streamstep.count.function_tokens import load_tokenizer, tokenize_documents, tokenize_lines
lazy from streamstep_kernel.counting import MAX_CHUNK, TokenCounter
lazy from streamstep_kernel.key_counting import KeyCounter

DEFAULT_MEMORY = 256 << 20
MAX_GROUP_NAME_BYTES = 64 << 10


class _Output:
    """Routes the kernel's count lines to the callbacks, or to the open document's spill files."""

    def __init__(
        self,
        emit: Callable[[bytes], object],
        emit_sorted: Callable[[Iterator[bytes]], object] | None,
    ) -> None:
        self._emit, self._spill = emit, DocumentSpill()
        self._emit_sorted = emit_sorted or self.write
        self.write_open_keys = self._spill.add

    @property
    def has_open_keys(self) -> bool:
        return bool(self._spill)

    def write(self, blocks: Iterable[bytes]) -> None:
        for block in filter(None, blocks):
            self._emit(block)

    def write_sorted(self, blocks: Iterator[bytes]) -> None:
        self._emit_sorted(blocks)

    def end_document(self) -> None:
        self.write_sorted(self._spill.drain())


def _escape_names(names: Sequence[bytes]) -> Sequence[bytes]:
    text = b"".join(names)
    if len(text.translate(None, b"\\\t\n\r")) < len(text):
        for byte, escape in (b"\\", rb"\\"), (b"\t", rb"\t"), (b"\n", rb"\n"), (b"\r", rb"\r"):
            names = [name.replace(byte, escape) for name in names]
    return names


def _format_group_names(groups: Sequence[Any]) -> bytes:
    r"""Return a line for each group, a name or a tuple of them, with a tab after each name.

    \\, \t, \n and \r are escaped, and a byte that is not UTF-8 is written as \xNN.
    """
    columns = zip(*groups, strict=True) if isinstance(groups[0], tuple) else [groups]
    names = list(map(b"\t".join, zip(*map(_escape_names, columns), strict=True)))
    if max(map(len, names)) > MAX_GROUP_NAME_BYTES:
        raise CountError(
            f"A group's name is longer than {MAX_GROUP_NAME_BYTES >> 10} KiB.",
            "Give --by a shorter field.",
            code="group_name_too_long",
        )
    return b"\t\n".join([*names, b""]).decode(errors="backslashreplace").encode()


class DocumentCounter:
    """Counts documents, and passes blocks of count lines to `emit`. A key may be emitted twice.

    `options` come from resolve_word_lists(). `emit_sorted`, if given, takes the lines that are
    already sorted by key, as an iterator of blocks. `memory` bounds the hash tables, in bytes.
    Invalid UTF-8 fails the call that adds it.
    """

    def __init__(
        self,
        options: CountOptions,
        emit: Callable[[bytes], object],
        memory: int = DEFAULT_MEMORY,
        emit_sorted: Callable[[Iterator[bytes]], object] | None = None,
        rule: TokenRule | None = None,
    ) -> None:
        self._options, self._rule = options, rule or create_rule(options)
        self._output = _Output(emit, emit_sorted)
        self._needs_documents = options.is_grouped or options.needs_whole_documents
        self._is_plain = options.ngram == 1 and not self._needs_documents
        self._max_token_bytes = MAX_TOKEN_BYTES // (1 if self._is_plain else max(options.ngram, 2))
        self._tokenize = load_tokenizer(options) if options.tokenizer else None
        self._long_chunk_words = self.record_count = 0  # Records without text are counted by group.
        if self._is_plain:
            self._tokens = TokenCounter(self._rule, memory)
            return
        phrases = [options.word_lists.get("phrases", b""), b"\n"]
        self._keys = KeyCounter(
            self._rule,
            self._output,
            memory,
            ngram=options.ngram,
            is_grouped=options.is_grouped,
            counts_documents=options.counts_documents,
            phrase_chunks=split_at_tokens(phrases, self._rule) if options.phrases else None,
        )

    @property
    def word_count(self) -> int:
        """The number of words read, stop words included. It is exact after `flush`."""
        return self._long_chunk_words + (self._tokens if self._is_plain else self._keys).word_count

    def add_batch(self, batch: readers.Batch, file_name: bytes) -> None:
        """Add the documents of `batch`, or if it has no text, count its records by group."""
        if self._options.by_file:
            self.add_documents(batch.text, batch.ends, [file_name])
        elif batch.has_text:
            self.add_documents(batch.text, batch.ends, batch.group_names, batch.group_of)
        elif self._options.ngram > 1 or self._options.word_lists:
            raise CountError(
                "--ngram, --phrases and --stopwords need text.",
                "Name the field that holds it with --field.",
                code="field_required",
            )
        else:
            names = _format_group_names(batch.group_names).split(b"\n")
            counts = Counter(batch.group_of).items()
            self._output.write(join_lines(b"%b%d\n" % (names[index], n) for index, n in counts))
            self.record_count += len(batch.ends)

    def add_stream(self, blocks: Iterable[bytes], group: bytes = b"") -> None:
        """Add one document, as `blocks` of UTF-8 that may be cut anywhere."""
        self._add_blocks(
            tokenize_lines(self._tokenize, blocks) if self._tokenize else blocks, group
        )

    def _add_blocks(self, blocks: Iterable[Buffer], group: bytes = b"") -> None:
        chunks = split_at_tokens(blocks, self._rule, self._max_token_bytes)
        if self._is_plain:
            for chunk in chunks:
                self._add_tokens(chunk)
            return
        groups = self._set_groups([group], None, 1)
        for chunk in chunks:
            self._keys.add(chunk, memoryview(array("q")), 0, groups)
        self._keys.add(b"\n", memoryview(array("q", [1])), 0, groups)

    def add_documents(
        self,
        text: Buffer,
        ends: Buffer,
        group_names: Sequence[Any] = (),
        group_of: Buffer | None = None,
    ) -> None:
        """Add a buffer of documents that each end with a newline.

        `ends` holds each document's end offset, as int64. `group_of` holds its index into
        `group_names`, as int32; without it, all documents are in the first group.
        """
        if self._tokenize:
            text, ends = tokenize_documents(self._tokenize, text, ends)
        if not self._needs_documents:
            self._add_blocks([text])
        elif document_count := memoryview(ends).nbytes // 8:
            groups = self._set_groups(group_names or [b""], group_of, document_count)
            limits = self._max_token_bytes, self._keys.chunk_size
            for chunk, chunk_ends, offset, first in split_documents(
                text, ends, self._rule, *limits
            ):
                self._keys.add(chunk, chunk_ends, offset, groups[first:][: len(chunk_ends) + 1])

    def flush(self) -> None:
        """Emit all counts so far, and release most of the memory."""
        if self._is_plain:
            self._output.write(self._tokens.drain(release=True))
        else:
            self._keys.flush()

    def _set_groups(
        self, names: Sequence[Any], group_of: Buffer | None, document_count: int
    ) -> memoryview:
        if not self._options.is_grouped:
            return memoryview(array("i"))
        self._keys.set_group_names(_format_group_names(names))
        indexes = bytes(4 * document_count) if group_of is None else group_of
        return memoryview(indexes).cast("B").cast("i")

    def _add_tokens(self, chunk: bytes) -> None:
        if len(chunk) > MAX_CHUNK:  # It holds a token that is too long for the kernel's table.
            self.flush()
            words = self._rule.normalize(chunk)
            self._long_chunk_words += words.count(b" ") - words.count(b"\n")
            self._output.write(join_lines(starmap(format_line, Counter(words.split()).items())))
            return
        self._tokens.add(chunk)
        if self._tokens.is_full():
            self._output.write(self._tokens.drain())
