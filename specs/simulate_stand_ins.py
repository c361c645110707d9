"""Write the tables in data/ that stand in for data which this project may not redistribute.

Run `python specs/simulate_stand_ins.py`. Each table has its own stream of random numbers.
"""

from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit, ndtr

# Mean, sd and number of ratings in Albert and Hu's Table 10.1
MOVIES = {
    "Batman: Under the Red Hood": (5.00, None, 1),
    "Despicable Me": (3.72, 0.62, 9),
    "How to Train Your Dragon": (3.41, 0.86, 11),
    "Legend of the Guardians": (4.00, None, 1),
    "Megamind": (3.38, 1.31, 4),
    "Shrek Forever After": (4.00, 1.32, 3),
    "Tangled": (4.20, 0.89, 10),
    "Toy Story 3": (3.81, 0.96, 16),
}


def labels(kind, count):
    return np.array([f"{kind} {number:0{len(str(count))}}" for number in range(1, count + 1)])


def half_stars(rng, mean, sd, count):
    """Draw ratings until their mean and sd round to the printed ones."""
    while True:
        ratings = np.clip(np.round(2 * rng.normal(mean, sd or 0, count)) / 2, 0.5, 5)
        if ratings.mean().round(2) == mean and (sd is None or ratings.std(ddof=1).round(2) == sd):
            return ratings


def movies(rng):
    rows = [(title, rating) for title, figures in MOVIES.items() for rating in half_stars(rng, *figures)]
    yield "movies", [{"title": title, "rating": rating} for title, rating in rows]


def kdrama(rng):
    schedule = rng.integers(1, 5, 100)
    rating = rng.gamma(6, np.array([0.08, 0.09, 0.11, 0.17])[schedule - 1] / 6).round(4)
    producer = rng.integers(1, 4, 100)
    yield "kdrama", {"Drama": labels("Drama", 100), "Schedule": schedule, "Producer": producer, "Rating": rating}


def homework(rng):
    school = np.repeat(np.arange(5), [25, 23, 20, 24, 23])
    yield "homework", {"school": school + 1, "score": rng.gamma(5, rng.normal(7.5, 1.3, 5)[school] / 5).round(2)}


def city_hospitals(rng):
    borough = np.repeat(np.arange(5), [13, 13, 9, 3, 7])
    private = rng.random(45) < 0.5
    cases = rng.integers(30, 400, 45)
    rate = expit(-2.4 + rng.normal(0, 0.2, 5)[borough] - 0.15 * private + rng.normal(0, 0.25, 45))
    names = np.array(["Brooklyn", "Manhattan", "Queens", "Staten Island", "The Bronx"])
    hospitals = {"Hospital": labels("Hospital", 45), "Borough": names[borough], "Type": np.where(private, "P", "N")}
    yield "city_hospitals", hospitals | {"Cases": cases, "Deaths": rng.binomial(cases, rate)}


def batting(rng):
    at_bats = rng.integers(1, 121, 550)
    hits = rng.binomial(at_bats, rng.beta(0.245 * 150, 0.755 * 150, 550))
    yield "batting", {"Name": labels("Player", 550), "AB.x": at_bats, "H.x": hits}


def schools(rng):
    school = np.repeat(np.arange(100), rng.integers(5, 35, 100))
    yield "schools", {"school": school + 1, "mathscore": rng.normal(rng.normal(48, 5, 100)[school], 9).round(2)}


def sleepstudy(rng):
    subject, days = np.indices((18, 10)).reshape(2, -1)
    covariance = 0.3 * 25 * 6
    intercept, slope = rng.multivariate_normal([250, 10], [[25**2, covariance], [covariance, 6**2]], 18).T
    reaction = rng.normal(intercept[subject] + slope[subject] * days, 25).round(1)
    yield "sleepstudy", {"Subject": labels("Subject", 18)[subject], "Days": days, "Reaction": reaction}


def radon(rng):
    names, uranium = labels("County", 87), rng.normal(0, 0.4, 87).round(3)
    county = np.repeat(np.arange(85), rng.geometric(0.1, 85))  # the last two counties have no houses
    floor = rng.binomial(1, 0.17, len(county))
    log_radon = rng.normal(rng.normal(1.5 + 0.7 * uranium, 0.2)[county] - 0.7 * floor, 0.75).round(3)
    yield "radon", {"county": names[county], "floor": floor, "log.radon": log_radon}
    yield "radon_counties", {"county": names, "uranium": uranium}


def cbpp(rng):
    herd, period = np.indices((15, 4)).reshape(2, -1)
    size = rng.integers(5, 30, 60)
    cases = rng.binomial(size, expit(-1.4 + np.array([0, -1, -1.1, -1.6])[period] + rng.normal(0, 0.65, 15)[herd]))
    yield "cbpp", {"herd": herd + 1, "period": period + 1, "size": size, "incidence": cases}


def censored(rng):
    litter, rat = np.indices((50, 3)).reshape(2, -1)
    treated = (rat == 0).astype(int)
    onset = np.exp(5 - 0.25 * treated + rng.normal(0, 0.2, 50)[litter]) * rng.weibull(4, 150)
    last_seen = np.minimum(rng.uniform(60, 180, 150), 104)
    weeks = np.minimum(onset, last_seen).round(1)
    yield "censored", {"litter": litter + 1, "trt": treated, "time": weeks, "tumor": (onset <= last_seen).astype(int)}


def ordinal(rng):
    judge, warm, contact, _ = np.indices((9, 2, 2, 2)).reshape(4, -1)
    bitterness = rng.logistic(3 * warm + 1.8 * contact + rng.normal(0, 1.1, 9)[judge])
    wines = {"judge": judge + 1, "temp": np.where(warm, "warm", "cold"), "contact": np.where(contact, "yes", "no")}
    yield "ordinal", wines | {"rating": 1 + np.searchsorted([-1.6, 1.5, 4.2, 6], bitterness)}


def visits(rng):
    sealed, seen = np.arange(120) % 2, rng.integers(4, 10, (120, 6)).cumsum(axis=1)
    before = (seen < (np.exp(3.2 + 0.4 * sealed) * rng.weibull(1.6, 120))[:, None]).sum(axis=1)
    ends = [[0, *row, None][at : at + 2] for row, at in zip(seen.tolist(), before, strict=True)]
    yield "visits", {"sealed": sealed, "clear": [low for low, _ in ends], "found": [high for _, high in ends]}


def survey(rng):
    question, is_new, answer = np.indices((2, 2, 3)).reshape(3, -1)
    cuts = np.array([[-0.8, 0.4], [-0.1, 1.1]]).repeat(2, axis=0)
    chances = np.diff(ndtr(cuts - 0.5 * (np.arange(4) % 2)[:, None]), prepend=0, append=1)
    cells = {"question": np.array(["price", "speed"])[question], "service": np.where(is_new, "new", "old")}
    people = rng.multinomial(150, chances).ravel()
    yield "survey", cells | {"answer": np.array(["poor", "fair", "good"])[answer], "people": people}


def rainfall(rng):
    dates = np.arange("2022-01-01", "2024-01-01", 5, dtype="datetime64[D]")
    winter = np.cos(2 * np.pi * dates.astype(float) / 365.25)
    rain = (0.1 + rng.gamma(1.2, np.exp(1.5 + 0.4 * winter) / 1.2)).round(1)
    yield "rainfall", {"date": dates, "rain": rain * (rng.random(len(dates)) > expit(0.2 - 0.8 * winter))}


def trial(rng):
    patient, month = np.indices((80, 4)).reshape(2, -1)
    treated, male, age = patient % 2, (rng.random(80) < 0.5)[patient], rng.integers(20, 70, 80)[patient]
    odds = -0.5 + (0.3 + 0.5 * month) * treated - 0.03 * (age - 45) + rng.normal(0, 1, 80)[patient]
    people = {"patient": patient + 1, "arm": np.where(treated, "treated", "placebo"), "age": age}
    seen = {"sex": np.where(male, "male", "female"), "month": month}
    yield "trial", people | seen | {"better": np.where(rng.logistic(size=320) < odds, "yes", "no")}


def spectra(rng):
    bands = 0.6 * rng.normal(size=(150, 15)) + rng.normal(size=(150, 3)) @ rng.normal(0, 0.5, (3, 15))
    protein = 12 + bands @ rng.normal(0, 0.3, 15) + rng.normal(0, 0.7, 150)
    columns = {f"band{at + 1:02}": band.round(2) for at, band in enumerate(bands.T)}
    yield "spectra", columns | {"protein": protein.round(1)}


def seedlings(rng):
    light, day = np.indices((2, 14)).reshape(2, -1).repeat(3, axis=1) * [[1], [3]]
    height = (18 + 9 * light) * expit((day - 22 + 6 * light) / 4.5) + 2 + rng.normal(0, 1.5, 84)
    yield "seedlings", {"light": np.where(light, "sun", "shade"), "day": day, "height": height.round(1)}


def lake(rng):
    months = np.datetime64("2019-01") + np.arange(60)
    depth = 42 + rng.normal(0, 0.25, 60).cumsum() + rng.normal(0, 0.4, 60)
    kept = np.delete(np.arange(60), [14, 15, 16, 17, 40])
    yield "lake", {"date": months[kept].astype("datetime64[D]"), "depth": depth[kept].round(2)}


def asthma(rng):
    north, east = np.indices((6, 6)).reshape(2, -1)
    names, people = labels("District", 36), rng.integers(2000, 12_000, 36)
    smoke = rng.normal(0, 1, 36).round(2)
    risk = 0.2 * smoke + 0.45 * np.sin(north / 1.8) * np.cos(east / 2.2) + rng.normal(0, 0.12, 36)
    cases = rng.poisson(0.004 * people * np.exp(risk))
    yield "asthma", {"district": names, "people": people, "smoke": smoke, "cases": cases}
    one, other = np.nonzero(np.triu(abs(north[:, None] - north) + abs(east[:, None] - east) == 1))
    yield "asthma_borders", {"district": names[one], "neighbour": names[other]}


def commuters(rng):
    town, km = rng.integers(6, size=300), np.exp(rng.normal(1.5, 0.8, 300)).round(1).clip(0.2)
    appeal = [2, 0, 0] + np.outer(np.log(km), [-1.6, -0.3, 0]) + rng.normal(0, 0.4, (6, 3))[town]
    travel = np.array(["bicycle", "bus", "car"])[(appeal + rng.gumbel(size=(300, 3))).argmax(axis=1)]
    yield "commuters", {"town": labels("Town", 6)[town], "km": km, "travel": travel}


def perch(rng):
    is_older = rng.random(150) < 0.35
    yield "perch", {"length": rng.normal(12 + 6 * is_older, 1.2 + 0.6 * is_older).round(1)}


def dippers(rng):
    ringed = rng.integers(2015, 2020, 150)
    bird, year = np.nonzero(ringed[:, None] < np.arange(2015, 2021))
    is_alive = year + 2015 - ringed[bird] < rng.geometric(0.35, 150)[bird]
    yield "dippers", {"bird": bird + 1, "year": year + 2015, "seen": rng.binomial(1, 0.7 * is_alive)}


def returns(rng):
    change, variance = [0.0], 1.0
    for noise in rng.normal(size=400):
        variance = 0.1 + 0.25 * change[-1] ** 2 + 0.65 * variance
        change.append(round(noise * variance**0.5, 2))
    yield "returns", {"day": np.arange(1, 401), "change": change[1:]}


SIMULATIONS = [movies, kdrama, homework, city_hospitals, batting, schools, sleepstudy, radon, cbpp, censored, ordinal]
SIMULATIONS += [visits, survey, rainfall, trial, spectra, seedlings, lake, asthma]
SIMULATIONS += [commuters, perch, dippers, returns]

if __name__ == "__main__":
    for seed, simulate in enumerate(SIMULATIONS):
        for name, table in simulate(np.random.default_rng(seed)):
            pl.DataFrame(table).write_csv(Path(__file__).parent / "data" / f"{name}.csv")
