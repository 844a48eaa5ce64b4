"""Fitting the score again on a large shop's own table of partners.

The trial's sample of such a shop is far sparser than the whole. Its partners know little, so its
coefficients lean on best sellers, which would then fill the lists of the real model.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from w2v_spark.model import Model
from w2v_spark.model.recommend.fitting import fit_coefficients
from w2v_spark.model.recommend.partners import Partners
from w2v_spark.model.recommend.questions import Sampled, basket_questions, ids_in
from w2v_spark.model.recommend.score import PartnerScore
from w2v_spark.run.trials import LEAST_TO_FIT

# So many baskets are left out of the pair counts to be asked about, and at most this share of all.
REFIT_BASKETS, MOST_REFIT_SHARE = 3000, 0.02


def refitted(model: Model, uncounted: Sequence[Sampled], is_ordered: bool, seed: int) -> Model:
    """The model with coefficients that suit these baskets, which its pair counts have not seen.

    Its vectors and its recent sales have seen them. So the votes, the cosine and the trend take no
    part, and keep their coefficients.
    """
    ids = ids_in(model, (basket.items for basket in uncounted))
    asked = basket_questions(uncounted, ids, is_ordered, seed)
    if len(asked) < LEAST_TO_FIT:
        return model
    partners = Partners.of(model)
    partners.signals[:, partners.names.index("vote")] = 0
    score = dataclasses.replace(
        PartnerScore.without_rows(model, popularity=1, history=False),
        partners=partners,
        trends=np.zeros(len(model)),
        unit=np.broadcast_to(np.float32(0), (len(model), 1)),
    )
    fitted = fit_coefficients(score, asked)
    # A history cannot be asked in this way, but its coefficients have the same fault.
    if history := model.record.history_coefficients:
        shift = fitted["popularity"] - score.coefficients["popularity"]
        history = history | {"popularity": round(history["popularity"] + shift, 4)}
    return model.with_record(coefficients=fitted, history_coefficients=history)
