"""Adds to a merged finding's words what only its whole job shows."""

from stages.advise.evidence import Row
from stages.advise.order_advice import is_symptom
from stages.advise.rules.exposed_and_idle_time import EXPOSED
from stages.model.messages import say
from stages.model.whole_job import is_whole_job


def with_job_wording(row: Row, job: Row | None, language: str) -> Row:
    """`job` is its row of `jobs`, if the cluster was analysed."""
    more = (say(key, language) for key in _advice_from_the_job(row, job))
    detail = row["detail"] and _placed_detail(row, language)
    return row | {"advice": " ".join([row["advice"], *more]), "detail": detail}


def _placed_detail(row: Row, language: str) -> str:
    """The worst device's detail, with its rank and with how its figures relate to the gain."""
    detail = str(row["detail"])
    is_of_job = row["in_account_ns"] is not None and row["job_step_count"] > row["step_count"]
    if row["rank"] is not None and (row["profile_count"] > 1 or is_of_job):
        detail = say("advisor.on_rank", language, **row)
    if is_of_job:
        mean, explained = row["in_account_ns"], row["in_account_ns"] - row["gain_ns"]
        key = f"advisor.in_mean_step.{'part' if explained else 'whole'}"
        return f"{say(key, language, mean=mean, explained=explained)} {detail}"
    if is_symptom(row["rule"]) and (row["own_cost_ns"] or 0) < (row["cost_ns"] or 0):
        return f"{detail} {say('advisor.gain_leaves_out', language)}"
    return detail


def _advice_from_the_job(row: Row, job: Row | None) -> list[str]:
    """The keys of the sentences that depend on which ranks have a profile."""
    is_whole = job is not None and is_whole_job(job)
    if row["id"] == f"{EXPOSED}/waiting":
        if job is None:
            names = ["no_cluster"]
        else:
            names = ["pipeline"] if (job["stage_count"] or 0) > 1 else []
            if is_whole is False or job["rank_count"] == 1:
                names.append("some_missing")
            else:
                names = [*(names or ["all_there"]), *([] if is_whole else ["size_unknown"])]
        return [f"communication.{EXPOSED}.waiting.{name}" for name in names]
    if row["id"] == f"{EXPOSED}/unsplit" and job and is_whole is None and job["rank_count"] > 1:
        # These may be all the ranks, so asking for the others could be of no use.
        return [f"communication.{EXPOSED}.unsplit.size_unknown"]
    if row["id"] in (f"{EXPOSED}/unsplit", "retransmission") and job and not is_whole:
        return [f"communication.{row['id'].replace('/', '.')}.some_missing"]
    return []
