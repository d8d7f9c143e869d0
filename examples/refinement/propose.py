"""Learns routing rules from the judge's feedback. It knows no team and no keyword beforehand."""

import re
from collections import Counter


def propose(request):
    """One proposal for each team that misses tickets."""
    tickets = [(words_of(trial), team_of(trial), trial["score"]) for trial in request.trials]
    for team, _ in Counter(team for _, team, score in tickets if score < 1).most_common():
        missed = [words for words, owner, score in tickets if owner == team and score < 1]
        elsewhere = {word for words, owner, _ in tickets if owner != team for word in words}
        telling = Counter(word for words in missed for word in sorted(words - elsewhere))
        keywords = [word for word, _ in telling.most_common(2)]
        yield {
            "prompt": request.prompt
            + "".join(f'- If it mentions "{word}", send it to {team}.\n' for word in keywords),
            "note": f"{team} missed {len(missed)} tickets. Its own words: {', '.join(keywords)}.",
        }


def words_of(trial):
    return set(re.findall(r"\w{4,}", trial["task"]["ticket"].lower()))


def team_of(trial):
    told = re.search(r"belongs to (\w+)", trial["feedback"])
    return told[1] if told else trial["output"]
