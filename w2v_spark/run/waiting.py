"""Words that are still under `--min-count`. Their counts pass from one update to the next."""

import numpy as np
import pyarrow as pa

from w2v_spark.core.arrays import Ints
from w2v_spark.core.text.buffers import strings, to_numpy
from w2v_spark.core.vocabulary import MOST_WAITING, Vocabulary
from w2v_spark.model import Model

NO_WORDS = Vocabulary(strings([]), np.zeros(0, np.int64))


def waiting_in(model: Model) -> Vocabulary:
    """The most recently seen word comes first."""
    if (table := model.tables.get("waiting")) is None:
        return NO_WORDS
    words = pa.concat_arrays([NO_WORDS.words, *table["word"].cast(pa.large_string()).chunks])
    return Vocabulary(words, to_numpy(table["count"]).astype(np.int64))


def with_earlier_counts(today: Vocabulary, waiting: Vocabulary) -> Vocabulary:
    # The place -1, of a word that was not waiting, finds the appended 0.
    earlier = np.append(waiting.counts, 0)[waiting.ids_of(today.words)]
    return Vocabulary(today.words, today.counts + earlier)


def still_waiting(today: Vocabulary, waiting: Vocabulary, joined: Vocabulary) -> Vocabulary:
    """Today's words and the waiting ones, less those in the model, cut to `MOST_WAITING`."""
    unseen = chosen(waiting, np.flatnonzero(today.ids_of(waiting.words) < 0))
    words = joined_up(with_earlier_counts(today, waiting), unseen)
    left = np.flatnonzero(joined.ids_of(words.words) < 0)
    # Half of the places go by recency, or old near misses would keep every newcomer out.
    recent, older = np.split(left, [MOST_WAITING // 2])
    nearest = np.argsort(-words.counts[older], kind="stable")[: MOST_WAITING - len(recent)]
    return chosen(words, np.append(recent, older[np.sort(nearest)]))


def chosen(vocabulary: Vocabulary, places: Ints) -> Vocabulary:
    return Vocabulary(vocabulary.words.take(places), vocabulary.counts[places])


def joined_up(first: Vocabulary, second: Vocabulary) -> Vocabulary:
    words = pa.concat_arrays([first.words, second.words])
    return Vocabulary(words, np.append(first.counts, second.counts))
