"""Tests documents for phrases, exactly, on the kernel."""

from collections.abc import Buffer

from streamstep.count.chunks import split_at_tokens, split_documents
from streamstep.count.options import CountOptions
from streamstep.count.rule import create_rule
from streamstep_kernel.memory import Bytes
from streamstep_kernel.phrase_search import PhraseSearch
lazy from streamstep.count.function_tokens import load_tokenizer, tokenize_documents


class PhraseMatcher:
    """Finds the phrases of `options`, which come from resolve_word_lists(). It serves one thread.

    With an `ngram` above 1, any that many consecutive words of a phrase match, and a shorter
    phrase matches whole.
    """

    def __init__(self, options: CountOptions) -> None:
        self._rule = create_rule(options)
        self._tokenize = load_tokenizer(options) if options.tokenizer else None
        chunks = split_at_tokens([options.word_lists["phrases"], b"\n"], self._rule)
        self._search = PhraseSearch(self._rule, chunks, options.ngram if options.ngram > 1 else 0)

    def match(self, text: Buffer, ends: Buffer) -> list[bool]:
        """Return whether each document has a phrase. `text` and `ends` are as in readers.Batch."""
        if self._tokenize:
            text, ends = tokenize_documents(self._tokenize, text, ends)
        document_count = memoryview(ends).nbytes // 8
        flags = Bytes(document_count + 1)
        for chunk, chunk_ends, offset, first in split_documents(text, ends, self._rule):
            self._search.flag_matches(chunk, chunk_ends, offset, flags, first)
        return list(map(bool, flags.view[:document_count]))
