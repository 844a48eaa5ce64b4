"""What trains where and when: the schedule, the dealing of sentences, and their costs."""
