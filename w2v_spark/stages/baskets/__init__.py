"""From order lines to baskets, their items' names, and scores on those held out."""
