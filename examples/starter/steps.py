def check(card):
    """Gets one finding as `card.item`. What it returns is the card's output."""
    finding = card.item
    print("checking:", finding["claim"])
    return {"claim": finding["claim"], "has_source": bool(finding["source"])}
