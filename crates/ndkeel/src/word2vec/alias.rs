//! Walker's alias method: any distribution over words as one row of a small table and one
//! comparison, where word2vec itself keeps a table of a hundred million entries.

use ndkeel_core::{Result, ensure};

/// For each word: the share of its row that it keeps, out of 2³¹, and the word that has the rest.
pub(super) fn table(weights: &[f64]) -> Result<Vec<[i32; 2]>> {
    let (len, total) = (weights.len(), weights.iter().sum::<f64>());
    ensure!(total > 0.0, Argument, "negatives need a word with a count above zero");
    ensure!(i32::try_from(len).is_ok(), Argument, "there are more than {} words", i32::MAX);
    let mut shares: Vec<_> = weights.iter().map(|weight| weight * len as f64 / total).collect();
    let (mut light, mut heavy): (Vec<_>, Vec<_>) = (0..len).partition(|&word| shares[word] < 1.0);
    let mut table: Vec<_> = (0..len).map(|word| [i32::MAX, word as i32]).collect();
    while let (Some(word), Some(&donor)) = (light.pop(), heavy.last()) {
        table[word] = [(shares[word] * 2f64.powi(31)) as i32, donor as i32];
        shares[donor] -= 1.0 - shares[word];
        if shares[donor] < 1.0 {
            light.extend(heavy.pop());
        }
    }
    Ok(table)
}

#[test]
fn each_word_gets_its_weight() {
    let weights: Vec<_> =
        (0..1000).map(|n| if n % 7 == 3 { 0.0 } else { 1.0 / (1.0 + n as f64) }).collect();
    let (mut chances, total) = (vec![0.0; 1000], weights.iter().sum::<f64>());
    for (word, [share, alias]) in table(&weights).unwrap().into_iter().enumerate() {
        let share = f64::from(share) / 2f64.powi(31);
        chances[word] += share / 1000.0;
        chances[alias as usize] += (1.0 - share) / 1000.0;
    }
    assert!(chances.iter().zip(&weights).all(|(chance, it)| (chance - it / total).abs() < 1e-9));
    assert!(table(&[0.0]).is_err() && table(&[]).is_err());
}
